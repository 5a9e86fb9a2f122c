"""A commit whose reply is lost, as drivers report it. These copy their names and words, and derive from no OSError."""


class OperationalError(Exception):
    pass


class ConnectionDoesNotExistError(Exception):
    sqlstate = "08003"


class ConnectionError(Exception):
    pass


def _wrapped():
    error = RuntimeError("The order was not saved.")
    error.__cause__ = OperationalError("server closed the connection unexpectedly")
    return error


_ERRORS = (
    lambda: OperationalError("server closed the connection unexpectedly"),  # psycopg2
    lambda: OperationalError(2013, "Lost connection to MySQL server during query"),  # PyMySQL
    lambda: ConnectionDoesNotExistError("connection was closed in the middle of operation"),  # asyncpg
    lambda: ConnectionError("Connection closed by server."),  # redis-py
    _wrapped,
)
TEXTS = ("Error: server closed the connection unexpectedly", "Error: read ECONNRESET", "Error: socket hang up")


def report_lost_commit(call):
    """Raises a driver's error, or returns the text of a tool that caught one."""
    kind = call % (len(_ERRORS) + 1)
    if kind < len(_ERRORS):
        raise _ERRORS[kind]()
    return TEXTS[0]
