"""A `tools/call` as the guard runs it: sent to the server, watched, and cancelled there."""

import contextlib
import threading
from collections.abc import Callable, Mapping
from typing import Any

from unhang.core.ending import Ending
from unhang.core.outcome import Outcome, OutcomeUnknown
from unhang.core.policy import Policy
from unhang.core.status import Reason, Status
from unhang.core.targets import ProcessTarget
from unhang.mcp import wire
from unhang.mcp.endings import ending_of, ending_of_failure, never_sent
from unhang.mcp.proxy.catalog import Tool
from unhang.mcp.proxy.exchanges import Exchange, own_name
from unhang.mcp.proxy.handshake import Handshake
from unhang.mcp.proxy.link import Link
from unhang.mcp.proxy.order import SendOrder
from unhang.mcp.proxy.settings import DEFAULT_MAX_BUDGET, LONGEST_PAUSE, Settings
from unhang.mcp.proxy.tasks import DEFAULT_LIMIT, Tasks
from unhang.mcp.proxy.tickets import Ticket
from unhang.mcp.proxy.world import Alarm, World
from unhang.mcp.results import Health, task_in
from unhang.mcp.transport import Failure
from unhang.mcp.wire import Message
from unhang.runners.context import CallContext
from unhang.runners.mcp_work import McpWork
from unhang.runners.work import Work

# A server may ignore a cancel, and its result then settles the call. We listen for that so many seconds, and for so
# many calls at once: each counts against its tool's `max_abandoned`.
LISTEN_AFTER_CANCEL = 600.0
MAX_CANCELLED = 32


class Shared:
    """What the tool calls of one session share."""

    def __init__(self, world: World, link: Link, handshake: Handshake, settings: Settings) -> None:
        self.world, self.link, self.handshake = world, link, handshake
        self.settings = settings
        self.order = SendOrder(world)
        self.tasks = Tasks(world, link, handshake, settings.credentials)
        self.cancelled: dict[Attempt, None] = {}


class ToolWork(McpWork):
    """The guard calls these methods from its own threads, so each enters the relay by a step."""

    style = "callback"
    may_go_unheard = True
    is_seen_to_run = False
    grace_follows_progress = DEFAULT_MAX_BUDGET

    def __init__(self, shared: Shared, ticket: Ticket, request: Message, tool: Tool, policy: Policy) -> None:
        self.shared = shared
        self.tool = tool
        self.task: str | None = None  # The id of the task that the server has made of it.
        self.task_limit = policy.background or DEFAULT_LIMIT
        # What a host adds to a repeat must not make it another call.
        self.arguments = tool.without_the_hosts(wire.member(request.params, "arguments"))
        self.as_sent = None if policy.identity else tool.only_its_own(self.arguments)
        self.meta = request.meta
        self.scope = shared.settings.scope
        self.tickets = [ticket]  # Its own, and those of the repeats that have joined it.
        self.joined: ToolWork | None = None  # The earlier work that runs in its place.
        self.cancellation: Message | None = None  # The host's own, to be passed on.
        self.why_overdue: str | None = None  # If it is not that its budget ran out.
        self._request = request
        self.attempt: Attempt | None = None  # The latest, until it ends.
        self._tried = False
        self._heard_before_probe: int | None = None

    def set_argument(self, name: str, value: str) -> None:
        super().set_argument(name, value)
        self._request = wire.patch(self._request, ["params", "arguments", name], value)

    def add_meta(self, fields: Mapping[str, str]) -> None:
        for name, value in fields.items():
            self._request = wire.patch(self._request, ["params", "_meta", name], value)

    def facts(self) -> Mapping[str, str | None]:
        settings, id = self.shared.settings, self._request.id
        version = self.meta.get(wire.VERSION_KEY, self.shared.handshake.version)
        return {
            "jsonrpc.request.id": None if id is None else str(id),
            "mcp.protocol.version": version if isinstance(version, str) else None,
            "network.transport": "tcp" if settings.address else "pipe",
            "server.address": settings.address,
            "unhang.server": settings.name,
        }

    def error_code(self, outcome: Outcome) -> object:
        return (outcome.value.error or {}).get("code") if isinstance(outcome.value, Message) else None

    def start(self, context: CallContext, finish: Callable[[Ending], None]) -> None:
        request = wire.readdress(self._request, own_name(self._request.id)) if self._tried else self._request
        self._tried, self.task, self.why_overdue = True, None, None
        self.attempt = attempt = Attempt(self, request, context, finish)
        self.shared.world.step(self.shared.order.ready, self, attempt.send)
        context.on_cancel(lambda: self.shared.world.step(attempt.cancel))

    def joined_by(self, repeat: Work) -> None:
        assert isinstance(repeat, ToolWork)
        self.shared.world.step(self._take_along, repeat)

    def withdraw(self) -> Ending | None:
        attempt = self.attempt
        if attempt and self.shared.world.step(attempt.withdraw):
            return never_sent(self.shared.link.trouble)
        return None

    def target(self) -> ProcessTarget | None:
        pid = self.shared.link.pid
        return None if pid is None else ProcessTarget(pid, serves_stdin=True)

    def nearly_due(self) -> None:
        self._heard_before_probe = self.shared.link.heard
        self.shared.world.step(self.shared.link.probe)

    def overdue_detail(self) -> str | None:
        link = self.shared.link
        if self.why_overdue:
            return self.why_overdue
        if (attempt := self.attempt) and (complaint := link.complaint_since(attempt)):
            return complaint
        if self._heard_before_probe is None:
            return None
        return Health.ANSWERS if link.heard > self._heard_before_probe else Health.SILENT

    def _take_along(self, repeat: "ToolWork") -> None:
        repeat.joined = self
        self.why_overdue = self.why_overdue if self.task else None
        self.shared.order.leave(repeat)
        self.tickets = [ticket for ticket in (*self.tickets, *repeat.tickets) if ticket.open]


class Attempt(Exchange):
    wants_progress = True

    def __init__(
        self, work: ToolWork, request: Message, context: CallContext, finish: Callable[[Ending], None]
    ) -> None:
        super().__init__(request)
        self._work, self._shared, self._context, self._finish = work, work.shared, context, finish
        self._opened = self._ended = False
        self._listening = Alarm(work.shared.world)
        self._pause: Pause | None = None
        self._task_pause: Pause | None = None

    @property
    def related(self) -> Any:
        return next((ticket.request.id for ticket in self._work.tickets if ticket.open), None)

    def send(self) -> None:
        if not self._ended:
            self._opened = True
            self._shared.link.open(self)

    def withdraw(self) -> bool:
        if self._ended or (self._opened and not self._shared.link.withdraw(self)):
            return False
        self._let_go()
        return True

    def cancel(self) -> None:
        if self.withdraw():
            self._shared.world.afterwards(self._finish, never_sent("it was cancelled first"))
        elif not self._ended:
            self._shared.cancelled[self] = None
            self._listening.set(LISTEN_AFTER_CANCEL, self._stop_listening)
            if self._work.task:
                self._shared.tasks.cancel(self._work.task)
            else:
                notification = self._work.cancellation or wire.cancellation(self.request.id, "Its time is up.")
                self._shared.link.cancel(self, notification)
            if len(self._shared.cancelled) > MAX_CANCELLED:
                next(iter(self._shared.cancelled))._stop_listening()

    def on_reply(self, reply: Message) -> None:
        awaited, task = any(ticket.open for ticket in self._work.tickets), task_in(reply.result)
        if task and (awaited or not self.protected) and self._shared.tasks.can_follow(task):
            self._follow(task, reply)
        else:
            self._end(ending_of(reply, self._shared.settings.credentials, awaited=awaited))

    def on_failure(self, failure: Failure) -> None:
        self._end(ending_of_failure(failure, server_is_down=self._shared.link.is_down))

    def on_progress(self, notification: Message) -> None:
        for ticket in self._work.tickets:
            ticket.progress(notification, self.sent)
        note = notification.params.get("message")
        self._shared.world.afterwards(self._context.progress, note if isinstance(note, str) else None)

    def pause(self) -> None:
        self._count_question(+1)

    def resume(self) -> None:
        self._count_question(-1)

    def _follow(self, task: str, handle: Message) -> None:
        work, tasks = self._work, self._shared.tasks
        work.task, work.why_overdue = task, "The server had made a task of it, which did not end in time."
        tasks.follow(task, work.task_limit, self._end)
        if not self.protected:  # It was cancelled before it had this id, and only the id can cancel a task.
            tasks.cancel(task)
            return
        # The host no longer waits on a request, so the task's limit takes the budget's place.
        self._task_pause = Pause(self._context, work.task_limit, reasons=1)
        self._shared.world.afterwards(self._task_pause.apply)
        for ticket in work.tickets:
            ticket.reply_for_now(handle)

    def _count_question(self, change: int) -> None:
        self._pause = self._pause or Pause(self._context, LONGEST_PAUSE)
        self._pause.reasons += change
        self._shared.world.afterwards(self._pause.apply)

    def _stop_listening(self) -> None:
        self._shared.link.forget(self)
        self._end(Ending(Status.UNKNOWN, reason=Reason.CANCELLED))

    def _let_go(self) -> None:
        self._ended = True
        # Left as a cycle, the two would hold a request and a reply of any size until the collector next ran.
        if self._work.attempt is self:
            self._work.attempt = None

    def _end(self, ending: Ending) -> None:
        self._let_go()
        self._listening.clear()
        self._shared.cancelled.pop(self, None)
        self._shared.world.afterwards(self._finish, ending)
        if self._work.task:
            self._shared.tasks.forget(self._work.task)
        for pause in filter(None, (self._pause, self._task_pause)):
            pause.over = True
            self._shared.world.afterwards(pause.apply)


class Pause:
    """Keeps a call's clock stopped while it has a reason to, such as an open question, for up to `limit` seconds.

    The server's reader brings a question, and the host's reader its answer. Either one's job may overtake the other's,
    so a job does not pause or resume: it makes the clock agree with the count.
    """

    def __init__(self, context: CallContext, limit: float, reasons: int = 0) -> None:
        self.reasons = reasons
        self._limit = limit
        self.over = False
        self._context = context
        self._lock = threading.Lock()
        self._block: contextlib.ExitStack | None = None

    def apply(self) -> None:
        with self._lock, contextlib.suppress(OutcomeUnknown):  # The host has been told of that.
            wanted = self.reasons > 0 and not self.over
            if wanted and self._block is None:
                self._block = contextlib.ExitStack()
                self._block.enter_context(self._context.paused(self._limit))
            elif not wanted and self._block is not None:
                block, self._block = self._block, None
                block.close()
