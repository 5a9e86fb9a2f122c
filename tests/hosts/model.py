"""A model that follows a script, behind the four APIs that the hosts speak."""

import itertools
import json
import queue
import threading
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


@dataclass
class Turn:
    """One request for the model's next step."""

    tools: list[str]
    # The text that the host has added since the model last spoke: a tool's result, and any notes.
    heard: str
    # Takes `(tool, arguments)`, or None to end the conversation.
    reply: queue.SimpleQueue


class Model(ThreadingHTTPServer):
    """Puts each request that offers tools on `turns`. Any other, as for a title, gets a word at once."""

    daemon_threads = True

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.turns = queue.SimpleQueue()
        self.numbers = itertools.count(1)
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()

    def close(self):
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        endpoint = self.path.partition("?")[0].replace(":", "/").rpartition("/")[2]
        self.id = f"call_{next(self.server.numbers)}"
        apis = {
            "responses": self.openai_responses,
            "messages": self.anthropic_messages,
            "completions": self.openai_chat,
            "streamGenerateContent": self.google_content,
        }
        if endpoint not in apis:
            self.send_error(404)
            return
        events = apis[endpoint](request)
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        self.end_headers()
        for event in events:
            name = f"event: {event['type']}\n" if "type" in event else ""
            self.wfile.write(f"{name}data: {json.dumps(event)}\n\n".encode())

    def ask(self, tools, history, is_ours):
        if not tools:
            return None
        added = list(itertools.takewhile(lambda item: not is_ours(item), reversed(history)))
        turn = Turn(list(tools), "\n".join(_strings(added[::-1])), queue.SimpleQueue())
        self.server.turns.put(turn)
        return turn.reply.get()

    def openai_responses(self, request):
        """For Codex. It puts each MCP server's tools in a namespace."""
        tools = {}
        for tool in request.get("tools", []):
            for inner in tool.get("tools", []):
                tools[f"{tool['name']}_{inner['name']}"] = {"namespace": tool["name"], "name": inner["name"]}
            if tool["type"] == "function":
                tools[tool["name"]] = {"name": tool["name"]}
        item = {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "Finished."}]}
        if step := self.ask(tools, request["input"], lambda item: item.get("type") == "function_call"):
            item = {"type": "function_call", "call_id": self.id, "arguments": json.dumps(step[1]), **tools[step[0]]}
        return [
            {"type": "response.output_item.done", "item": item},
            {"type": "response.completed", "response": {"id": self.id}},
        ]

    def anthropic_messages(self, request):
        """For Claude Code."""
        tools = [tool["name"] for tool in request.get("tools", [])]
        block, delta = {"type": "text", "text": ""}, {"type": "text_delta", "text": "Finished."}
        if step := self.ask(tools, request["messages"], _is_assistant):
            block = {"type": "tool_use", "id": self.id, "name": step[0], "input": {}}
            delta = {"type": "input_json_delta", "partial_json": json.dumps(step[1])}
        usage = {"input_tokens": 1, "output_tokens": 1}
        message = {"id": self.id, "role": "assistant", "model": request["model"], "content": [], "usage": usage}
        return [
            {"type": "message_start", "message": message},
            {"type": "content_block_start", "index": 0, "content_block": block},
            {"type": "content_block_delta", "index": 0, "delta": delta},
            {"type": "content_block_stop", "index": 0},
            {"type": "message_delta", "delta": {"stop_reason": "tool_use" if step else "end_turn"}, "usage": usage},
            {"type": "message_stop"},
        ]

    def openai_chat(self, request):
        """For opencode."""
        tools = [tool["function"]["name"] for tool in request.get("tools", [])]
        choice = {"delta": {"content": "Finished."}, "finish_reason": "stop"}
        if step := self.ask(tools, request["messages"], _is_assistant):
            call = {"index": 0, "id": self.id, "function": {"name": step[0], "arguments": json.dumps(step[1])}}
            choice = {"delta": {"tool_calls": [call]}, "finish_reason": "tool_calls"}
        return [{"id": self.id, "choices": [choice]}]

    def google_content(self, request):
        """For Gemini CLI."""
        tools = [tool["name"] for group in request.get("tools", []) for tool in group.get("functionDeclarations", [])]
        step = self.ask(tools, request["contents"], lambda item: item.get("role") == "model")
        part = {"functionCall": {"name": step[0], "args": step[1]}} if step else {"text": "Finished."}
        return [{"candidates": [{"content": {"role": "model", "parts": [part]}, "finishReason": "STOP"}]}]

    def log_message(self, *_):
        pass


def _is_assistant(message):
    return message["role"] == "assistant"


def _strings(value):
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for inner in value.values() if isinstance(value, dict) else value:
            yield from _strings(inner)
