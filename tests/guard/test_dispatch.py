"""Hand-written agent loops, on the real types of the OpenAI and Anthropic SDKs."""

from types import SimpleNamespace

import pytest
from anthropic.types import ToolUseBlock
from openai.types.chat import ChatCompletionMessageCustomToolCall, ChatCompletionMessageFunctionToolCall
from openai.types.responses import ResponseCustomToolCall, ResponseFunctionToolCall

from tests.support.hanging import SHORT


def chat_call(name, arguments, call_id="call_1"):
    function = {"name": name, "arguments": arguments}
    return ChatCompletionMessageFunctionToolCall(id=call_id, type="function", function=function)


def greet(who="world"):
    return f"hello {who}"


SDK_CALLS = [
    chat_call("greet", '{"who": "ada"}'),
    ChatCompletionMessageCustomToolCall(id="1", type="custom", custom={"name": "greet", "input": "ada"}),
    ResponseFunctionToolCall(call_id="1", type="function_call", name="greet", arguments='{"who": "ada"}'),
    ResponseCustomToolCall(call_id="1", type="custom_tool_call", name="greet", input="ada"),
    ToolUseBlock(id="1", type="tool_use", name="greet", input={"who": "ada"}),
]
PLAIN_CALLS = [{"name": "greet", "args": {"who": "ada"}}, SimpleNamespace(name="greet", args={"who": "ada"})]


@pytest.mark.parametrize("tool_call", [*SDK_CALLS, *(call.model_dump() for call in SDK_CALLS), *PLAIN_CALLS])
async def test_every_shape_of_tool_call_runs(guard, tool_call):
    async def agreet(who):
        return greet(who)

    assert guard.dispatch(tool_call, {"greet": greet}).for_model() == "hello ada"
    assert (await guard.adispatch(tool_call, {"greet": agreet})).value == "hello ada"


def test_empty_arguments_are_no_arguments(guard):
    assert guard.dispatch(chat_call("greet", ""), {"greet": greet}).value == "hello world"


@pytest.mark.parametrize(
    ("tool_call", "advice"),
    [
        (chat_call("gret", "{}"), 'Did you mean "greet"?'),
        (chat_call("search", "{}"), "Use one of: greet"),
        (chat_call("greet", '{"who": "a'), "not valid JSON"),
        (chat_call("greet", "[" * 100_000), "not valid JSON"),
        (chat_call("greet", '["ada"]'), "one JSON object"),
        (chat_call("greet", '{"whom": "ada"}'), "unexpected keyword argument 'whom'"),
        ({"args": {}}, "names no tool"),
        (None, "names no tool"),
    ],
)
def test_a_bad_request_fails_with_text_that_a_model_can_act_on(guard, tool_call, advice):
    outcome = guard.dispatch(tool_call, {"greet": greet})
    assert outcome.status == "failed"
    assert advice in outcome.for_model()


def test_a_repeat_with_a_new_call_id_and_its_keys_in_another_order_has_one_effect(guard, mailer, events):
    tools = {"mail": mailer.send}
    assert guard.dispatch(chat_call("mail", '{"to": "a", "note": "b"}'), tools, budget=SHORT).status == "unknown"
    mailer.let_go.set()
    events.first("late")
    assert guard.dispatch(chat_call("mail", '{"note":"b","to":"a"}', "call_2"), tools).late
    assert len(mailer.sent) == 1


def test_the_tools_may_be_any_registry_that_looks_a_name_up(guard):
    class Registry:
        def __contains__(self, name):
            return name == "add"

        def __getitem__(self, name):
            return lambda a, b: a + b

    assert guard.dispatch({"name": "add", "args": {"a": 1, "b": 2}}, Registry()).value == 3
