"""Where the user's files are."""


def config_directory() -> str:
    import platformdirs

    return platformdirs.user_config_dir("unhang", appauthor=False)


def state_directory() -> str:
    import platformdirs

    return platformdirs.user_state_dir("unhang", appauthor=False)


def is_path(location: str) -> bool:
    """Whether the location of a journal names a file."""
    return location.lower() != "memory" and "://" not in location
