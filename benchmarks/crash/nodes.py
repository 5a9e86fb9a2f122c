"""The processes under test, as their clients see them: workers that use the library, or proxies."""

import asyncio
import signal
import sys
import time
from contextlib import suppress
from pathlib import Path

import msgspec
import psutil

from benchmarks.crash.history import Answer, Attempt
from benchmarks.crash.stdio import Lines

ROOT = Path(__file__).resolve().parents[2]
HUNG_AFTER = 20.0  # A caller that has heard nothing for this long has hung.
STARTING = 60.0

_decode_answer = msgspec.json.Decoder(tuple[int, Answer]).decode


async def python(*arguments, **options):
    pipe = asyncio.subprocess.PIPE
    return await asyncio.create_subprocess_exec(
        sys.executable, "-m", *arguments, stdin=pipe, stdout=pipe, cwd=ROOT, **options
    )


def _settle(future, result):
    if not future.done():
        future.set_result(result)


class Node:
    def __init__(self, name, ledger_address):
        self.name = name
        self.killed = False
        self.complaints = []  # Its stderr, which is a pipe because it may be forbidden to write to files.
        self._ledger_address = ledger_address
        self._pauses = []
        self._waiting = {}
        self._send = Lines(self._write).send

    async def start(self, environment):
        self.process = await python(*self.command(), env=environment, stderr=asyncio.subprocess.PIPE)
        self._readers = [asyncio.create_task(self._read_complaints())]
        async with asyncio.timeout(STARTING):
            await self.greet()
        self._readers.append(asyncio.create_task(self._read_answers()))

    async def call(self, calls):
        """Makes the first call and, for as long as the answer invites a repeat, the next."""
        answers = [self._waiting.setdefault(call.number, asyncio.Future()) for call in calls]
        attempts = []
        for position, (call, answered) in enumerate(zip(calls, answers, strict=True)):
            answer = await self.ask(calls, position, answered)
            paused = sum(max(min(end, answer.ended) - max(start, answer.began), 0) for start, end in self._pauses)
            attempts.append(Attempt(call, answer, self.name, paused))
            if not answer.invites_repeat:
                break
        for call in calls:
            del self._waiting[call.number]
        return attempts

    def kill(self):
        self.killed = True
        self.signal(signal.SIGKILL)

    def pause(self):
        self._pauses.append([time.monotonic(), float("inf")])
        self.signal(signal.SIGSTOP)

    def resume(self):
        self.signal(signal.SIGCONT)
        self._pauses[-1][1] = time.monotonic()

    def signal(self, number):
        if self.process.returncode is None:
            with suppress(psutil.NoSuchProcess):
                psutil.Process(self.process.pid).send_signal(number)

    async def stop(self):
        self.kill()
        await self.process.wait()

    def _write(self, data):
        if not self.killed:
            self.process.stdin.write(data)

    async def _wait(self, answered):
        """What a process wrote before it was killed is still read."""
        if not self._readers[-1].done():
            timer = asyncio.get_running_loop().call_later(HUNG_AFTER, _settle, answered, None)
            await answered
            timer.cancel()
        if self._readers[-1].done() and not self.killed:
            raise RuntimeError(f"{self.name} died by itself:\n{''.join(self.complaints)}")
        return (answered.done() and answered.result()) or Answer("killed" if self.killed else "hung")

    async def _read_answers(self):
        try:
            async for line in self.process.stdout:
                number, answer = self.parse(line) if line.endswith(b"\n") else (None, None)
                if number in self._waiting:
                    self._answer(self._waiting[number], answer)
        finally:
            for answered in self._waiting.values():
                _settle(answered, None)

    def _answer(self, answered, answer):
        if answered.done() and answered.result():
            self.complaints.append(f"{self.name} answered a call twice: {answered.result()}, {answer}")
        _settle(answered, answer)

    async def _read_complaints(self):
        async for line in self.process.stderr:
            if not line.startswith(b"unhang: "):
                self.complaints.append(line.decode(errors="replace"))


class Worker(Node):
    tools = ("plain", "plain", "verified", "verified", "guard_keyed", "client_keyed")
    confirms_cancel = sees_its_work = takes_ids = True

    def command(self):
        is_elsewhere = self.name.endswith(("1", "4", "7"))
        return ["benchmarks.crash.worker", self._ledger_address, *([self.name] if is_elsewhere else [])]

    async def greet(self):
        assert await self.process.stdout.readline(), self.complaints

    async def ask(self, calls, position, answered):
        if position == 0:
            self._send(calls)
        return await self._wait(answered)

    def parse(self, line):
        return _decode_answer(line)


class Proxy(Node):
    """We are its host."""

    tools = ("plain", "plain", "plain", "guard_keyed", "client_keyed")
    confirms_cancel = sees_its_work = takes_ids = False

    def command(self):
        server = [sys.executable, "-m", "benchmarks.crash.server", self._ledger_address]
        return ["unhang", "proxy", "--", *server]

    async def greet(self):
        hello = {"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": {"name": "host", "version": "1"}}
        self._tell("initialize", hello, id="hello")
        assert b'"result"' in await self.process.stdout.readline(), self.complaints
        self._tell("notifications/initialized", {})

    async def ask(self, calls, position, answered):
        call, began = calls[position], time.monotonic()
        self._tell("tools/call", {"name": call.tool, "arguments": call.arguments()}, id=call.number)
        if call.cancel:
            await asyncio.wait([answered], timeout=call.cancel.after)
        if call.cancel and not answered.done():  # From here on, the protocol has a host ignore the reply.
            self._tell("notifications/cancelled", {"requestId": call.number})
            answer = Answer("cancelled")
        else:
            answer = await self._wait(answered)
        return msgspec.structs.replace(answer, began=began, ended=time.monotonic())

    def parse(self, line):
        reply = msgspec.json.decode(line)
        if "result" not in reply:
            return reply.get("id"), Answer("unknown", "connection_lost")
        result = reply["result"]
        text, outcome = result["content"][0]["text"], result.get("_meta", {}).get("unhang/outcome", {})
        if not result.get("isError"):
            answer = Answer("ok", receipt=int(text))
        elif outcome:
            answer = Answer(outcome["status"], outcome["reason"], outcome["id"])
        elif "rejected" in text:
            answer = Answer("failed")
        else:
            answer = Answer("unknown", "tool_timeout" if "timed out" in text else "connection_lost")
        return reply["id"], answer

    def servers(self):
        with suppress(psutil.Error):
            children = psutil.Process(self.process.pid).children()
            return [child for child in children if "benchmarks.crash.server" in child.cmdline()]
        return []

    def _tell(self, method, params, **more):
        self._send({"jsonrpc": "2.0", "method": method, "params": params, **more})


class Cluster:
    """A few nodes that share a journal. One that is killed is replaced."""

    def __init__(self, kind, ledger_address, environment_for):
        self.kind = kind
        self.started = []
        self.live = []
        self._ledger_address, self._environment_for = ledger_address, environment_for

    async def add(self):
        node = self.kind(f"node-{len(self.started)}", self._ledger_address)
        self.started.append(node)
        await node.start(self._environment_for(node.name))
        self.live.append(node)

    async def replace(self, node):
        self.live.remove(node)
        await node.stop()
        await self.add()

    async def stop(self):
        await asyncio.gather(*(node.stop() for node in self.started if hasattr(node, "process")))
