"""The Model Context Protocol: the proxy, the stub server, and `guard_session` for clients written in Python."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from unhang.mcp.session import guard_session

__all__ = ["guard_session"]


def __getattr__(name: str) -> object:
    # People run one proxy for each server, and none of them should pay for the client wrapper.
    if name == "guard_session":
        from unhang.mcp.session import guard_session

        return guard_session
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
