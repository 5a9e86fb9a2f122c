"""What one hook leaves in the journal for the next: a host's session, and its calls that have not been settled."""

from enum import Enum

import msgspec
from msgspec import Struct

from unhang.agents.digests import CallDigest
from unhang.agents.loop_rules import Finding, Repeats
from unhang.agents.record import KEEP, RunRecord, to_document
from unhang.hooks.actions import Action
from unhang.hooks.hosts import HOSTS
from unhang.hooks.processes import find_command
from unhang.journal import Document, Store
from unhang.system.owner import is_alive

LOCK = _KIND = "hook.session"
MOST_SESSIONS = 200  # The latest ones are searched for an earlier copy of a call.


class Stage(Enum):
    AWAITED = "awaited"  # The host has said nothing since it announced the call.
    OVERDUE = "overdue"  # The host has stopped waiting, and lets it run on.
    BACKGROUND = "background"  # The model asked for that.
    UNCHECKED = "unchecked"  # It has ended, but the host gave no exit code.
    IN_DOUBT = "in_doubt"  # It has ended, and blocks its repeat.


class OpenCall(Struct, omit_defaults=True, kw_only=True):
    id: str  # Of its record.
    host_id: str  # The host's id for it, or a digest of its arguments.
    tool: str
    started: float
    actions: list[Action] = []  # Empty if it may simply be run again.
    stage: Stage = Stage.AWAITED
    asked: bool = False  # The host has asked the person about it.
    replaces: list[str] = []  # Earlier calls that the person overrules by letting it run.
    stall_is_told: bool = False

    # For finding the process of a command.
    hints: list[list[str]] = []
    since: float = 0.0  # By the clock of processes.
    process: str | None = None
    seen_at: float | None = None

    # For loops.
    agent: str = ""
    digest: CallDigest | None = None
    known: int = 0
    turn_began: int = 0

    @property
    def may_run(self) -> bool:
        return self.stage in (Stage.AWAITED, Stage.OVERDUE, Stage.BACKGROUND)

    @property
    def is_seen_running(self) -> bool:
        return self.process is not None and bool(is_alive(self.process))


class Session(Struct, omit_defaults=True, kw_only=True):
    """It must load for ever: give a new field a default."""

    key: str
    host: str
    place: str  # Whose machine and home, since a journal may be shared.
    run: RunRecord  # Its owner is the host's process.
    calls: list[OpenCall] = []  # Oldest first.
    loops: dict[str, Repeats] = {}  # For the agent and each sub-agent.
    turn_began: int = 0
    last_call_at: float = 0.0
    is_idle: bool = False  # Its turn is over, so it waits for the person.
    is_attended: bool = True
    # The process that watches it, and what that is to tell a person.
    watcher: str | None = None
    found_loops: list[Finding] = []
    unknown: list[str] = []  # Calls that have just become so.

    def look_for_process(self, call: OpenCall, now: float, leader: int | None = None) -> None:
        if call.process is None and call.may_run:
            taken = {other.process for other in self.calls}
            call.process = find_command(self.run.owner, call.since, call.hints, taken, leader)
            call.seen_at = now if call.process else None

    def never_ran(self, call: OpenCall) -> bool:
        """A call that is denied gets no after event. That counts only once the session has moved on."""
        is_untraced = call.stage is Stage.AWAITED and call.process is None
        return is_untraced and (HOSTS[self.host].reports_every_end or (call.asked and bool(call.hints)))


def load_session(store: Store, key: str) -> Session | None:
    document = store.get(_KIND, key)
    return document.read(Session) if document else None


def other_sessions(store: Store, ours: Session) -> list[Session]:
    documents = [each for each in store.documents(_KIND, limit=MOST_SESSIONS) if '"actions":' in each.body]
    sessions = (document.read(Session) for document in documents if document.key != ours.key)
    return [session for session in sessions if session and session.place == ours.place]


def save_session(store: Store, session: Session, now: float) -> None:
    store.put(Document(_KIND, session.key, msgspec.json.encode(session).decode(), now, now + KEEP))
    store.put(to_document(session.run, now))
