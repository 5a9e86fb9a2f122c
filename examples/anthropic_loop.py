"""A hand-written agent loop on the Anthropic SDK.

ANTHROPIC_API_KEY=... python anthropic_loop.py MODEL
"""

import sys
import time

from anthropic import Anthropic

import unhang

MOST_STEPS = 20

guard = unhang.Guard()


def deliver(to: str, text: str) -> str:
    time.sleep(3)  # A slow mail server.
    return f"Sent to {to}."


@guard.tool(budget=2)
def send_mail(to: str, text: str) -> str:
    return deliver(to, text)


TOOLS = {"send_mail": send_mail}
ARGUMENTS = {"type": "object", "properties": {"to": {"type": "string"}, "text": {"type": "string"}}}
SCHEMAS = [{"name": "send_mail", "input_schema": ARGUMENTS}]


def result_of(call) -> dict:
    outcome = guard.dispatch(call, TOOLS)
    is_error = outcome.status != "ok"
    return {"type": "tool_result", "tool_use_id": call.id, "content": outcome.for_model(), "is_error": is_error}


def run(client: Anthropic, model: str, prompt: str) -> str:
    messages = [{"role": "user", "content": prompt}]
    with guard.agent("mail-bot") as agent:
        for step in range(MOST_STEPS):
            agent.step(f"step {step}")
            reply = client.messages.create(model=model, max_tokens=1024, messages=messages, tools=SCHEMAS)
            calls = [block for block in reply.content if block.type == "tool_use"]
            if not calls:
                return "".join(block.text for block in reply.content if block.type == "text")
            messages.append({"role": "assistant", "content": reply.content})
            messages.append({"role": "user", "content": [result_of(call) for call in calls]})
    raise RuntimeError(f"The model had not finished after {MOST_STEPS} steps.")


if __name__ == "__main__":
    print(run(Anthropic(), sys.argv[1], "Tell ann@example.com that her order has shipped."))
