import pytest
from hypothesis import given
from hypothesis import strategies as st

from unhang.core.signs import doubt_in

TIMEOUTS = [
    "HTTPSConnectionPool(host='a', port=443): Read timed out. (read timeout=5)",
    'Post "http://a/pay": read tcp 10.0.0.2:4->10.0.0.1:80: i/o timeout',
    "net/http: timeout awaiting response headers",
    "The operation was aborted due to timeout",
    "Request failed with status code 504",
    "HTTP Error 504",
    "AxiosError ECONNABORTED: timeout of 1000ms exceeded",
    "java.net.SocketTimeoutException",
    "rpc error: code = DeadlineExceeded",
    "first try: read timed out; second try: connection refused",
]
BREAKS = [
    "TypeError: fetch failed",
    "socket hang up",
    "read ECONNRESET",
    "write EPIPE",
    "SocketError: other side closed",
    'Post "http://a/pay": EOF',
    "Connection terminated unexpectedly",
    "server closed the connection unexpectedly",
    "Lost connection to MySQL server during query",
    "An existing connection was forcibly closed by the remote host",
    "Request failed with status code 502",
    "Tool execution failed: SSE stream ended without a response",
    "MCP error -32000: Connection closed",
]
ORDINARY = [
    "fetch failed: connect ECONNREFUSED 127.0.0.1:80",
    "fetch failed: getaddrinfo ENOTFOUND api.example",
    "connect ETIMEDOUT 10.0.0.1:443",
    'Post "http://a/pay": dial tcp 10.0.0.1:80: i/o timeout',
    "ConnectTimeoutError: Connection to a timed out. (connect timeout=5)",
    "QueuePool limit of size 5 overflow 10 reached, connection timed out, timeout 30.00",
    "Lock wait timeout exceeded; try restarting transaction",
    "Request failed with status code 503",
    "Order 504 was not found",
    "Failed to fetch user 7: no such user",
    "syntax error: unexpected EOF",
    'column "timed out" does not exist',
    "gateway timeout must be a number",
]


@pytest.mark.parametrize(
    ("texts", "doubt"), [(TIMEOUTS, "tool_timeout"), (BREAKS, "connection_lost"), (ORDINARY, None)]
)
def test_the_words_of_other_languages_are_read(texts, doubt):
    assert {text: doubt_in(text) for text in texts} == dict.fromkeys(texts, doubt)


@given(st.sampled_from(TIMEOUTS + BREAKS), st.integers(0, 10_000), st.booleans(), st.sampled_from([str, str.upper]))
def test_a_sign_is_found_at_either_end_of_a_long_text_and_in_any_case(text, padding, at_start, case):
    filler = "\nat frame" * padding + "\n"
    assert doubt_in(case(text + filler if at_start else filler + text)) == doubt_in(text)


def test_the_sdks_code_for_a_timeout_is_none_where_a_server_uses_it_to_say_no():
    assert doubt_in("gave up", -32001) == doubt_in("Invalid state: timed out", -32001) == "tool_timeout"
    assert doubt_in("Unauthorized: no access to this project", -32001) is doubt_in("Session not found", -32001) is None
