"""Runs the CrewAI recipe's real crew with a scripted model. Prints what the model was shown, and the effects."""

import json
import sys

from crewai.llms.base_llm import BaseLLM

from examples import crewai_crew
from tests.integrations.harness.base import Script, ask
from tests.integrations.harness.mailer import Mailer

mailer = Mailer()
crewai_crew.deliver = lambda to, text: mailer.tool()(to)
mails = [ask("send_mail", to="ann", text="hi") for _ in range(2)]
payments = [ask("silent", text="pay") for _ in range(2)]
script = Script(mails[0], mailer.release, mails[1], *payments)


class ScriptedModel(BaseLLM):
    def supports_function_calling(self):
        return True

    def call(self, messages, tools=None, *args, **kwargs):
        results = {message["tool_call_id"]: message["content"] for message in messages if message["role"] == "tool"}
        calls = [
            {"id": one.id, "function": {"name": known_as(one.tool, tools), "arguments": json.dumps(one.arguments)}}
            for one in script.reply(results, tools)
        ]
        return calls or "finished"


def known_as(name, tools):
    """CrewAI names an MCP tool after its server's command line, cut to length, so only its description tells it."""
    silent = [tool["function"]["name"] for tool in tools if "`text` and never answers" in str(tool)]
    return silent[0] if name == "silent" else name


crewai_crew.run(ScriptedModel(model="scripted"), crewai_crew.proxied(sys.argv[1:], "2s"), "go")
print(json.dumps({"shown": [one.shown for one in mails + payments], "sent": mailer.sent}))
