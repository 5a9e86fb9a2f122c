import asyncio
from dataclasses import dataclass
from typing import Annotated

import anyio.from_thread
import pytest
from pydantic import BaseModel, Field
from pydantic_ai import ApprovalRequired, DeferredToolRequests, DeferredToolResults, ModelRetry, RunContext, Tool
from pydantic_ai.capabilities import AbstractCapability
from pydantic_ai.exceptions import SkipToolExecution, ToolFailed
from pydantic_ai.toolsets import FunctionToolset
from pydantic_ai.toolsets.function import FunctionToolsetTool

from tests.integrations.harness.base import MAY_HAVE_HAPPENED, NOT_STARTED, SHORT, Script, ask
from tests.integrations.harness.pydantic_ai import Harness
from unhang.core.problems import UnhangError
from unhang.integrations.pydantic_ai import GuardCapability


@pytest.mark.parametrize("how", ["declared", "raised"])
async def test_an_approval_holds_and_the_approved_call_is_guarded(guard, mailer, how):
    def send(context: RunContext, to: str) -> str:
        if how == "raised" and not context.tool_call_approved:
            raise ApprovalRequired
        return mailer.tool()(to)

    call, tools = ask("send", to="ann"), [Tool(send, requires_approval=how == "declared")]
    agent = Harness(Script(call), tools, guard, output_type=[str, DeferredToolRequests]).agent

    paused = await agent.run("go")
    assert (len(paused.output.approvals), mailer.sent) == (1, [])

    approval = DeferredToolResults(approvals={call.id: True})
    await agent.run(message_history=paused.all_messages(), deferred_tool_results=approval)
    assert MAY_HAVE_HAPPENED in call.shown


async def test_another_capabilitys_hook_stays_on_the_callers_loop_and_can_veto(guard, mailer):
    class Veto(AbstractCapability):
        async def before_tool_execute(self, ctx, **call):
            raise SkipToolExecution(f"vetoed on {id(asyncio.get_running_loop())}")

    call = ask("send", to="ann")
    await Harness(Script(call), [mailer.tool()], guard, capabilities=[Veto()]).run()
    assert (call.shown, mailer.sent) == (f"vetoed on {id(asyncio.get_running_loop())}", [])


async def test_the_tool_gets_its_context_and_its_model_retry_is_a_retry(guard):
    def whoami(context: RunContext[str]) -> str:
        if context.retry == 0:
            raise ModelRetry("ask again")
        return context.deps

    first, second = ask("whoami"), ask("whoami")
    await Harness(Script(first, second), [whoami], guard).agent.run("go", deps="ann")
    assert (first.shown, second.shown) == ("ask again", "ann")


async def test_a_tool_in_a_prefixed_and_dynamic_toolset_is_guarded_under_the_name_the_model_knows(guard_with, mailer):
    call = ask("mail_send", to="ann")
    agent = Harness(Script(call), [], guard_with(mail_send={"budget": SHORT})).agent
    agent.toolset(lambda context: FunctionToolset([mailer.tool()]).prefixed("mail"))
    await agent.run("go")
    assert MAY_HAVE_HAPPENED in call.shown


async def test_the_tools_own_timeout_option_still_fires_and_its_repeat_is_refused(guard_with, mailer):
    first, repeat = ask("send", to="ann"), ask("send", to="ann")
    await Harness(Script(first, repeat), [Tool(mailer.tool(), timeout=SHORT)], guard_with()).run()
    assert "Timed out" in first.shown and NOT_STARTED in repeat.shown
    assert mailer.sent == ["ann"]


async def test_a_plain_tool_can_reach_the_callers_loop_through_anyio(guard):
    async def which_loop():
        return str(id(asyncio.get_running_loop()))

    call = ask("where")
    await Harness(Script(call), [Tool(lambda: anyio.from_thread.run(which_loop), name="where")], guard).run()
    assert call.shown == await which_loop()


async def test_a_failure_that_a_timeout_caused_is_unknown(guard):
    def charge() -> str:
        raise ToolFailed("Sorry.") from TimeoutError()

    call = ask("charge")
    await Harness(Script(call), [charge], guard).run()
    assert MAY_HAVE_HAPPENED in call.shown


class Mail(BaseModel):
    to: str
    key: str = ""


@dataclass
class PlainMail:
    to: str
    key: str = ""


@pytest.mark.parametrize("kind", [Mail, PlainMail])
async def test_the_fields_of_a_single_model_argument_are_the_arguments(guard_with, kind):
    sent = []

    def send(mail: kind) -> str:
        sent.append(mail)
        raise TimeoutError

    calls = [ask("send", to=to) for to in ("ann", "bob", "ann")]
    await Harness(Script(*calls), [send], guard_with(send={"identity": ["to"], "key_arg": "key"})).run()

    ann, bob, ann_again = sent
    assert ann.key == ann_again.key != bob.key


async def test_an_identity_that_names_an_alias_does_not_make_all_calls_the_same(guard_with):
    sent = []

    def send(sender: Annotated[str, Field(alias="from")], text: str) -> str:
        sent.append(sender)
        raise TimeoutError

    calls = [ask("send", **{"from": sender, "text": "hi"}) for sender in ("ann", "bob", "ann")]
    await Harness(Script(*calls), [send], guard_with(send={"identity": ["from"]})).run()
    assert sent == ["ann", "bob"]


async def test_one_line_covers_an_agent_that_an_output_function_hands_off_to(guard, mailer):
    hung = ask("send", to="ann")
    second = Harness(Script(hung), [mailer.tool()], name="second").agent

    async def hand_off(request: str) -> str:
        return (await second.run(request)).output

    first = Harness(Script(ask("look_up"), ask("final_result", request="mail ann")), [], guard, output_type=hand_off)
    first.agent.tool_plain(name="look_up")(lambda: "packed")

    assert await first.run() == "finished"
    assert MAY_HAVE_HAPPENED in hung.shown
    assert guard.first("unknown").run == guard.first("ok", "look_up").run


async def test_a_second_capability_adds_no_second_guard(guard):
    agent = Harness(Script(ask("look_up")), [Tool(lambda: "packed", name="look_up")], guard).agent
    await agent.run("go", capabilities=[GuardCapability(guard)])
    assert [event.kind for event in guard.events] == ["started", "ok"]


def test_it_fails_at_the_start_without_a_private_name(guard, monkeypatch):
    monkeypatch.delitem(FunctionToolsetTool.__dataclass_fields__, "call_func")
    with pytest.raises(UnhangError, match=r"needs FunctionToolsetTool\.call_func"):
        GuardCapability(guard)
