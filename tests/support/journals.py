"""The journals that the suites run on."""

SHARED = ["sqlite"]  # Other processes can open these.
ALL = ["memory", *SHARED]


def new_location(request, kind):
    """The location of an empty journal of that kind."""
    if kind == "memory":
        return "memory"
    return str(request.getfixturevalue("tmp_path") / "calls.db")
