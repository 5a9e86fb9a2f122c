"""The real OpenAI and Anthropic SDKs, against a server that stalls and keeps the connection alive."""

import json
import socket
import threading
import time
from contextlib import suppress

import anthropic
import openai
import pytest

import unhang
from tests.support.waiting import aeventually, eventually

OPENAI = "data: " + json.dumps({"choices": [{"index": 0, "delta": {"content": "Hello"}}]}), ": keep-alive"
_DELTA = {"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": "Hello"}}
ANTHROPIC = f"event: content_block_delta\ndata: {json.dumps(_DELTA)}", 'event: ping\ndata: {"type": "ping"}'
REQUEST = {"model": "any", "messages": [{"role": "user", "content": "Hi"}], "max_tokens": 9, "stream": True}
READ_TIMEOUT, BUDGET = 2, 3  # The SDK's timeout is the shorter, and still never fires.


class StallingModel:
    def __init__(self, token, keep_alive):
        self.is_hung_up_on = False
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.options = {"base_url": f"http://127.0.0.1:{self._listener.getsockname()[1]}", "api_key": "dummy"}
        self.options |= {"timeout": READ_TIMEOUT, "max_retries": 0}
        threading.Thread(target=self._serve, args=(token, keep_alive), daemon=True).start()

    def _serve(self, token, keep_alive):
        with self._listener, self._listener.accept()[0] as client, suppress(OSError):
            client.recv(65536)
            client.sendall(f"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\n\r\n{token}\n\n".encode())
            while True:
                time.sleep(0.05)
                client.sendall(f"{keep_alive}\n\n".encode())
        self.is_hung_up_on = True


def chat(client):
    return client.chat.completions.create(**REQUEST)


def message(client):
    return client.messages.create(**REQUEST)


@pytest.mark.parametrize(
    ("client", "ask", "events"), [(openai.OpenAI, chat, OPENAI), (anthropic.Anthropic, message, ANTHROPIC)]
)
def test_a_model_that_stalls_is_given_up_and_hung_up_on(guard, client, ask, events):
    model, seen = StallingModel(*events), []
    with pytest.raises(unhang.OutcomeUnknown) as stall:
        seen.extend(guard.stream("model", ask(client(**model.options)), budget=BUDGET))
    assert len(seen) == 1 and "Hello" in seen[0].to_json()
    assert stall.value.outcome.reason == "deadline" and stall.value.outcome.safe_to_retry
    eventually(lambda: model.is_hung_up_on)


@pytest.mark.parametrize(
    ("client", "ask", "events"), [(openai.AsyncOpenAI, chat, OPENAI), (anthropic.AsyncAnthropic, message, ANTHROPIC)]
)
async def test_so_is_one_that_is_awaited(guard, client, ask, events):
    model, seen = StallingModel(*events), []
    with pytest.raises(unhang.OutcomeUnknown):
        async for event in guard.astream("model", await ask(client(**model.options)), budget=BUDGET):
            seen.append(event)
    assert len(seen) == 1 and "Hello" in seen[0].to_json()
    await aeventually(lambda: model.is_hung_up_on)
