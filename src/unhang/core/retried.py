"""Finds the first try that a client's own retry hides: the request lands, the server dies, and the retry is refused."""

from collections.abc import Collection, Sequence
from types import FrameType

from unhang.core.evidence import frames_of, package_of, variables_of

Peer = tuple[str, int]

# The variable in which a library counts its tries, and what it holds during the first.
_COUNTERS = {
    "anthropic": ("retries_taken", 0),
    "botocore": ("attempts", 1),
    "openai": ("retries_taken", 0),
    "slack_sdk": ("retry_state.current_attempt", 0),
    "stripe": ("num_retries", 0),
    "tenacity": ("retry_state.attempt_number", 1),
}
_PORTS_OF_MANY_SERVICES = (80, 443)


def follows_a_sent_try(chain: Sequence[BaseException], sent_to: Collection[Peer] | None) -> bool:
    """Whether the call had already sent something to the server that this chain of errors failed to reach.

    `sent_to` is None where the call's sockets could not be watched. Any earlier try may then have been sent.
    """
    frames = [frame for error in chain for frame in frames_of(error)]
    was_retried = any(map(_counts_a_retry, frames))
    if sent_to is None:
        # A name is looked up before there is a socket to watch.
        return was_retried and not any(map(_is_unknown_name, chain))
    if not any(map(_got_no_connection, chain)):  # A handshake or a login failed, and that is what was sent.
        return False
    unreached = {value[:2] for frame in frames for value in variables_of(frame).values() if _is_address(value)}
    if not unreached:
        return was_retried and bool(sent_to)
    # One name may stand for several addresses, so where the port tells the service, it is enough.
    ports = {port for _, port in unreached if was_retried or port not in _PORTS_OF_MANY_SERVICES}
    return any(peer in unreached or peer[1] in ports for peer in tuple(sent_to))


def _is_unknown_name(error: BaseException) -> bool:
    return type(error).__name__ == "gaierror"


def _got_no_connection(error: BaseException) -> bool:
    return type(error) in (ConnectionRefusedError, TimeoutError, OSError) or _is_unknown_name(error)


def _counts_a_retry(frame: FrameType) -> bool:
    path, first = _COUNTERS.get(package_of(frame), ("", 0))
    name, _, attribute = path.partition(".")
    count = variables_of(frame).get(name) if name else None
    if attribute:
        count = getattr(count, attribute, None)
    return isinstance(count, int) and count > first


def _is_address(value: object) -> bool:
    return type(value) is tuple and len(value) in (2, 4) and type(value[0]) is str and type(value[1]) is int
