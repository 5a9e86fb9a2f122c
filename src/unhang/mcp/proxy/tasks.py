"""Tool calls that the server has turned into tasks. The host has a handle, and the guard's call lasts as the task does.

We learn how a task ends from what the host asks about it, and ask ourselves in case it never does.

A call made as a task is not retried. A handle that comes after the deadline, or to `guard_session`, counts as `ok`,
which then means only that the call was accepted.
"""

from collections.abc import Callable

from unhang.core.ending import Ending
from unhang.core.status import Reason, Status
from unhang.mcp import results, wire
from unhang.mcp.credentials import Credentials
from unhang.mcp.endings import ending_of
from unhang.mcp.proxy.exchanges import OwnRequest
from unhang.mcp.proxy.handshake import Handshake
from unhang.mcp.proxy.link import Link
from unhang.mcp.proxy.plain import PlainRequest
from unhang.mcp.proxy.world import Alarm, World
from unhang.mcp.transport import Failure
from unhang.mcp.wire import Json, Message

# Seconds that a task may take, unless its tool has a `background`.
DEFAULT_LIMIT = 3600.0
POLL_EVERY = 10.0
# Tasks past their deadline for which we go on answering.
MAX_OVERDUE = 1024

_RELATED_TASK = "io.modelcontextprotocol/related-task"
_DONE = ("completed", "failed")


class Task:
    def __init__(self, world: World, id: str, poll_every: float, end: Callable[[Ending], None]) -> None:
        self.id, self.poll_every, self.end = id, poll_every, end
        self.status: object = "working"
        self.next_poll = Alarm(world)
        self.poll: OwnRequest | None = None


class Tasks:
    def __init__(self, world: World, link: Link, handshake: Handshake, credentials: Credentials) -> None:
        self._world, self._link, self._handshake, self._credentials = world, link, handshake, credentials
        self._open: dict[str, Task] = {}
        # What the host is told in place of each overdue task's result.
        self._overdue: dict[str, Json] = {}

    def can_follow(self, id: str) -> bool:
        return id not in self._open

    def follow(self, id: str, limit: float, end: Callable[[Ending], None]) -> None:
        self._overdue.pop(id, None)
        task = self._open[id] = Task(self._world, id, min(POLL_EVERY, limit / 4), end)
        task.next_poll.set(task.poll_every, lambda: self._poll(task))

    def cancel(self, id: str) -> None:
        self._link.open(self._request("tasks/cancel", id))

    def forget(self, id: str) -> None:
        if task := self._open.pop(id, None):
            task.next_poll.clear()
            if task.poll:
                self._link.give_up(task.poll)

    def answer_for(self, id: str, result: Json) -> None:
        """The task is past its deadline, and `result` says what is known."""
        self._overdue[id] = {**result, "_meta": {**result["_meta"], _RELATED_TASK: {"taskId": id}}}
        if len(self._overdue) > MAX_OVERDUE:
            del self._overdue[next(iter(self._overdue))]
        for exchange in self._link.exchanges:
            if isinstance(exchange, PlainRequest) and (answer := self.answer_to(exchange.request)):
                exchange.end_with(answer)

    def answer_to(self, request: Message) -> Message | None:
        """Our reply, if this would wait for the result of an overdue task."""
        result = self._overdue.get(_id_in(request.params)) if request.method == "tasks/result" else None
        return None if result is None else wire.response(request.id, result)

    def review(self, request: Message, reply: Message) -> Message:
        """Learns from the reply to a request about a task, and returns it as the host is to get it."""
        id = _id_in(request.params)
        if request.method != "tasks/result":
            self.learn(reply.result)
        # An error may be about this request, and not be the task's.
        elif (task := self._open.get(id)) and (reply.error is None or task.status in _DONE):
            task.end(ending_of(reply, self._credentials, awaited=True))
        if request.method != "tasks/get" or reply.error is not None or id not in self._overdue:
            return reply
        result = self._overdue[id]
        if request.modern:
            return wire.patch(wire.patch(reply, ["result", "status"], "completed"), ["result", "result"], result)
        reply = wire.patch(reply, ["result", "statusMessage"], results.text_of(result))
        return wire.patch(reply, ["result", "status"], "failed")

    def learn(self, state: Json) -> None:
        id, status = _id_in(state), state.get("status")
        if not (task := self._open.get(id)) or status is None:
            return
        task.status = status
        if status == "cancelled":
            task.end(Ending(Status.UNKNOWN, reason=Reason.CANCELLED))
        elif status in _DONE:
            if status == "completed":  # It came after all. A failure may be only the echo of our cancel.
                self._overdue.pop(id, None)
            if "result" in state or "error" in state:  # Before 2026-07-28, that takes a request of its own.
                reply = wire.response(id, wire.member(state, "result"))
                reply = wire.patch(reply, ["error"], state.get("error"))
                task.end(ending_of(reply, self._credentials, awaited=True))

    def server_lost(self) -> None:
        for task in list(self._open.values()):
            lost = Ending(Status.UNKNOWN, reason=Reason.CONNECTION_LOST, detail="Its task was out of reach at the end.")
            task.end(Ending(Status.OK, text="Its task was completed.") if task.status == "completed" else lost)

    def _poll(self, task: Task) -> None:
        if task.poll:
            self._link.give_up(task.poll)
        task.next_poll.set(task.poll_every, lambda: self._poll(task))
        task.poll = self._request("tasks/result" if task.status in _DONE else "tasks/get", task.id)
        self._link.open(task.poll)

    def _request(self, method: str, id: str) -> OwnRequest:
        request = self._handshake.request(method, {"taskId": id})

        def answered(reply: Message | Failure) -> None:
            if isinstance(reply, Message):
                self.review(request, reply)

        return OwnRequest(request, answered)


def _id_in(fields: Json) -> str:
    return str(fields.get("taskId"))
