"""A hand-written agent loop on the OpenAI SDK.

OPENAI_API_KEY=... python openai_loop.py MODEL
"""

import sys
import time

from openai import OpenAI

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
SCHEMAS = [{"type": "function", "function": {"name": "send_mail", "parameters": ARGUMENTS}}]


def run(client: OpenAI, model: str, prompt: str) -> str:
    messages = [{"role": "user", "content": prompt}]
    with guard.agent("mail-bot") as agent:
        for step in range(MOST_STEPS):
            agent.step(f"step {step}")
            reply = client.chat.completions.create(model=model, messages=messages, tools=SCHEMAS).choices[0].message
            if not reply.tool_calls:
                return reply.content
            messages.append(reply)
            for call in reply.tool_calls:
                outcome = guard.dispatch(call, TOOLS)
                messages.append({"role": "tool", "tool_call_id": call.id, "content": outcome.for_model()})
    raise RuntimeError(f"The model had not finished after {MOST_STEPS} steps.")


if __name__ == "__main__":
    print(run(OpenAI(), sys.argv[1], "Tell ann@example.com that her order has shipped."))
