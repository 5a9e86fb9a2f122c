"""What a caller has asked for, and from where."""

from collections.abc import Awaitable, Callable
from contextvars import Context, copy_context
from functools import lru_cache
from math import inf
from typing import TYPE_CHECKING, Any

from unhang.agents.run import AgentRun, Labels
from unhang.core.lifecycle.effects import Now
from unhang.core.limits import Place
from unhang.core.policy import Policy
from unhang.core.record import LONGEST_NAME, Record
from unhang.core.redaction import redact_text
from unhang.core.status import RUNNING, WRITE, Effect
from unhang.runners.context import CallContext, current_context
from unhang.runners.work import Work
from unhang.system import green, owner
from unhang.system.ids import new_id

if TYPE_CHECKING:
    from asyncio import AbstractEventLoop, Future

_NO_RUN = Labels()


class Request:
    """Made on the caller's thread. A call and all its executions share it."""

    made_key: str | None = None  # The idempotency key that the guard has passed to the tool.
    tools_variables: Context | None = None  # As the tool left them, if it ended in time.
    callers_task: "Future[Callable[[], Awaitable[None]]] | None" = None  # Given the work of an observed call.
    enclosing: CallContext | None = None  # The call whose tool is asking, in this process or in a worker's parent.

    def __init__(
        self, tool: str, work: Work, policy: Policy, run: AgentRun | None, loop: "AbstractEventLoop | None"
    ) -> None:
        green.adapt()
        self.tool, self.work, self.policy, self.loop = tool, work, policy, loop
        self.run = run
        self.labels, self.step = (run.labels, run.current_step) if run else (_NO_RUN, None)
        self.variables: Context = copy_context()
        self.shown_args: dict[str, Any]
        if (enclosing := current_context.get()).id is None:
            self.shown_args, self.secrets = work.redact(work.arguments, policy.secret_args)
        else:
            self._nest_in(enclosing)
        # Where these are functions, admission asks them.
        self.call_id = work.call_id if policy.call_id is None or callable(policy.call_id) else policy.call_id
        self.place: Place = (tool, "" if callable(policy.scope) else policy.scope, work.scope, *self.labels.scopes)

    def _nest_in(self, enclosing: CallContext) -> None:
        inherited = enclosing._secrets
        self.shown_args, self.secrets = self.work.redact(self.work.arguments, self.policy.secret_args, inherited)
        if own := tuple(secret for secret in self.secrets if secret not in inherited):
            enclosing._share_secrets(own)
        if enclosing._is_live:
            self.enclosing = enclosing
        if self.run is None and enclosing._origin is not None:
            self.labels, self.step = enclosing._origin

    @property
    def audience(self) -> str:
        """Who may be told of its late result: its agent, in its run and for its tenant."""
        labels = self.labels
        scope = self.place[1] if callable(self.policy.scope) or not labels.key else ""
        return ascii((labels.key, labels.agent, labels.scopes, scope, self.work.private_to))

    def adopt_tools_variables(self) -> None:
        """On the caller's thread or task: what the tool has set is seen there, as it is without the guard."""
        tools, self.tools_variables = self.tools_variables, None
        if tools is not None:
            for variable, value in tools.items():
                if variable is not current_context and self.variables.get(variable, self) is not value:
                    variable.set(value)

    def start_record(self, deadline: float, cap: float, guard: int, now: Now) -> Record:
        """Admission adds the identity, and the effect if that depends on the arguments."""
        policy, labels, (tool, scope), to_date = self.policy, self.labels, shown(self.place), now.date - now.tick
        effect = policy.effect if type(policy.effect) is Effect else WRITE
        stops_by = cap + policy.grace_for(effect, self.work.default_grace)
        return Record(
            new_id(),
            tool,
            RUNNING,
            now.date,
            owner.this_process(),
            effect,
            scope,
            self.shown_args,
            agent=labels.agent,
            run=labels.run,
            step=self.step,
            budget=None if policy.budget == inf else policy.budget,
            deadline=None if deadline == inf else deadline + to_date if deadline > now.tick else now.date,
            stops_by=None if stops_by == inf else stops_by + to_date,
            effect_assumed=policy.effect_assumed,
            guard=guard,
            in_worker=owner.is_worker,
            open=True,
            run_key=labels.key,
            named_run=labels.named,
        )


@lru_cache(maxsize=1024)
def shown(place: Place) -> tuple[str, str]:
    """The tool and the scope, as the journal keeps them."""
    tool, *scopes = place
    scope = "/".join(part for part in scopes if part not in ("", "default")) or "default"
    return redact_text(tool, LONGEST_NAME), redact_text(scope, LONGEST_NAME)
