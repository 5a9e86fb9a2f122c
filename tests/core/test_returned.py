import json

import httpx
import pytest
from hypothesis import given
from hypothesis import strategies as st

from unhang.core.returned import doubt_about

TIMEOUTS = [
    "Error: request timed out",
    "Error: timeout",
    "ERROR sending the mail: The read operation timed out",
    "An error occurred while paying: context deadline exceeded",
    "httpx.ReadTimeoutError: no reply",
    "Payment failed: Request failed with status code 504",
    "Request timed out.",
    "Timed out after 30 s",
    "504 Gateway Time-out",
    {"error": "timed out after 60 s"},
    {"ok": False, "message": "read ETIMEDOUT", "order": 7},
    {"error": {"type": "upstream", "message": "i/o timeout"}},
    {"errors": [{"message": "Deadline exceeded"}]},
    {"status": "timeout"},
    {"error": {"code": "request_timeout"}},
    {"ok": False, "error": "GATEWAY_TIMEOUT"},
    {"error": "SSH session timed out"},
    {"error": "Request timed out. Try again, or log in again"},
    {"status_code": 504, "body": "<html>"},
    httpx.Response(504),
    TimeoutError(),
]
BREAKS = ["Error: socket hang up", "fetch failed", {"status": "error", "detail": "ECONNRESET"}, httpx.Response(502)]
RESULTS = [
    "Set the timeout to 30 s.",
    "The first request timed out, and the second went through.",
    "Ticket 7 created: Error: request timed out",
    "Error rate fell after we fixed the connection reset",
    "Timed out requests are sent again",
    "2 tests failed: test_login timed out",
    "Error: no such order",
    "Error: connect ECONNREFUSED 127.0.0.1:80",
    "Error: timed out\n" + "a line of a long log\n" * 100,
    "{not JSON",
    {"title": "Error: timed out"},
    {"error": None, "message": "the earlier one timed out"},
    {"ok": True, "errors": ["one mirror timed out"]},
    {"error": "card declined", "request": "timed out"},
    {"error": "Session timed out, log in again"},
    "Error: Your session has timed out. Please sign in.",
    {"error": {"code": "invalid_timeout"}},
    {"error": {"code": "connect_timeout"}},
    {"error": "unknown option request_timeout"},
    {"id": 504},
    [{"error": "timed out"}],
    httpx.Response(200, text="timed out"),
    httpx.Response(503),
    504,
]


@pytest.mark.parametrize(
    ("values", "doubt"), [(TIMEOUTS, "tool_timeout"), (BREAKS, "connection_lost"), (RESULTS, None)]
)
def test_only_a_value_that_is_itself_such_an_error_is_in_doubt(values, doubt):
    assert [value for value in values if doubt_about(value) != doubt] == []


keys = st.sampled_from(["error", "errors", "ok", "status", "message", "id"])
leaves = st.none() | st.booleans() | st.sampled_from([200, 504, "", "error", "timed out", "socket hang up"])


@given(
    st.dictionaries(
        keys, st.recursive(leaves, lambda inner: st.lists(inner) | st.dictionaries(keys, inner), max_leaves=5)
    )
)
def test_a_dict_and_its_json_are_judged_alike(value):
    assert doubt_about(value) == doubt_about(json.dumps(value))
