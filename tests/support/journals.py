"""The journals that the suites run on."""

SHARED = ["sqlite", "postgres"]  # Other processes can open these.
ALL = ["memory", *SHARED]


def new_location(request, kind):
    """The location of an empty journal of that kind."""
    if kind == "memory":
        return "memory"
    if kind == "sqlite":
        return str(request.getfixturevalue("tmp_path") / "calls.db")
    from tests.support.postgres import shared_server

    url = shared_server().new_database()
    request.addfinalizer(lambda: shared_server().drop_database(url))
    return url
