"""What every framework's harness shares: the script that the model follows, and the interface."""

import itertools
import uuid
from dataclasses import dataclass, field

from tests.support.waiting import eventually
from unhang.testing import RecordingGuard

SHORT = 0.3
MAY_HAVE_HAPPENED = "may have been carried out, so do not treat it as failed"
LATE = "This is the late result"
NOT_STARTED = "was not started: it repeats call"


class WatchedGuard(RecordingGuard):
    def first(self, kind, tool=None):
        """The first such event, once it has come."""
        return eventually(lambda: [e for e in self.events if e.kind == kind and tool in (None, e.tool)])[0]


@dataclass
class Ask:
    """A tool call that the model makes, and what it was then shown."""

    tool: str
    arguments: dict
    id: str = field(default_factory=lambda: f"call_{uuid.uuid4().hex}")
    shown: str | None = None


def ask(tool, /, **arguments):
    return Ask(tool, arguments)


class Script:
    """A model's turns. A turn is an Ask, a list of them to run in parallel, or None to end the run with "finished".

    A function among them is called when the model gets that far.
    """

    def __init__(self, *turns):
        self._turns = itertools.chain(turns, itertools.repeat(None))
        self._asked = {}
        self.schemas = None

    def reply(self, results, schemas):
        """Takes the results so far, by call id, and gives the next turn's calls."""
        self.schemas = schemas
        for call_id in results.keys() & self._asked.keys():
            self._asked[call_id].shown = results[call_id]
        while callable(turn := next(self._turns)):
            turn()
        asks = [turn] if isinstance(turn, Ask) else turn or []
        self._asked.update({one.id: one for one in asks})
        return asks


class BaseHarness:
    """An agent with `tools` (plain functions, or the framework's own objects), guarded if there is a `guard`.

    `options` go to the framework's agent. Each harness also has:

    - `await run(session, stream)`: one invocation, giving the final text
    - `mcp(stub, timeout)`: an async context manager giving the tools of a stub, over stdio or HTTP
    - `as_tool()`: this agent as a tool named after it, which takes the argument `DELEGATION_ARGUMENT`
    """

    DELEGATION_ARGUMENT = "input"

    def __init__(self, script, tools=(), guard=None, name="bot", **options):
        self.script, self.tools, self.guard, self.name, self.options = script, list(tools), guard, name, options
        self.build()
