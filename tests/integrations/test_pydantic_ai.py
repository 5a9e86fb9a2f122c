import asyncio

import pytest
from pydantic_ai import ApprovalRequired, DeferredToolRequests, DeferredToolResults, ModelRetry, RunContext, Tool
from pydantic_ai.capabilities import AbstractCapability
from pydantic_ai.exceptions import SkipToolExecution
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


def test_it_fails_at_the_start_without_a_private_name(guard, monkeypatch):
    monkeypatch.delitem(FunctionToolsetTool.__dataclass_fields__, "call_func")
    with pytest.raises(UnhangError, match=r"needs FunctionToolsetTool\.call_func"):
        GuardCapability(guard)
