"""The proxy judges a server's results as the library judges a function's."""

import pytest

from tests.mcp.proxy.stage import text, verdict, words


def answer(stage, result):
    stage.call()
    stage.server.reply(stage.server.expect("tools/call"), result)
    return stage.host.read()


@pytest.mark.parametrize(
    ("config", "said", "is_error"),
    [("", '{"error": "timed out after 60 s"}', False), ('[defaults]\non_error = "unknown"', "no receipt", True)],
)
def test_a_result_that_leaves_a_doubt_is_passed_on_and_blocks_its_repeat(stage, config, said, is_error):
    stage.start(config=config)
    assert said in words(answer(stage, text(said, isError=is_error)))
    stage.call()
    assert verdict(stage.host.read()) == ("refused", "unsafe_repeat")


def test_a_result_that_mentions_a_timeout_is_an_ordinary_one(stage):
    stage.start()
    result = text("Sent, after the first try timed out.")
    assert [answer(stage, result)["result"] for _ in range(2)] == [result] * 2
