"""A span for each call, named and described as the GenAI and MCP semantic conventions say.

Retries share one span. Spans that the tool starts are its children, unless the tool runs in another process.
"""

from collections.abc import Callable
from functools import partial
from importlib.metadata import version

import msgspec
from opentelemetry import context, propagate, trace
from opentelemetry.context import Context
from opentelemetry.trace import Span, SpanKind, StatusCode, TracerProvider

from unhang.core.outcome import Outcome
from unhang.core.redaction import one_line, printable
from unhang.core.status import Status
from unhang.guard.call import Call
from unhang.runners.mcp_work import McpWork
from unhang.runners.work import Work

LONGEST_FACT = 200

Value = str | float | bool
Attributes = dict[str, Value]


class Spans:
    """An observer of the engine."""

    def __init__(self, provider: TracerProvider | None, arguments: bool) -> None:
        self._provider, self._arguments = provider, arguments
        self._tracer = trace.get_tracer("unhang", version("unhang"), provider)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Spans) and other._provider is self._provider

    def __call__(self, call: Call) -> Callable[[Outcome], None]:
        parent = _parent(call)
        is_mcp = isinstance(call.work, McpWork)
        name = f"{'tools/call' if is_mcp else 'execute_tool'} {printable(call.execution.record.tool)}"
        span = self._tracer.start_span(
            name, parent, SpanKind.CLIENT if is_mcp else SpanKind.INTERNAL, self._at_start(call)
        )
        inside = trace.set_span_in_context(span, parent)
        # The tool runs in copies of this context, and its caller never does, so there is nothing to detach.
        call.request.variables.run(context.attach, inside)
        if isinstance(call.work, McpWork) and "traceparent" not in call.work.meta:
            fields: dict[str, str] = {}
            propagate.inject(fields, inside)
            if added := {key: value for key, value in fields.items() if key not in call.work.meta}:
                call.work.add_meta(added)
        return partial(_end, span, call.work)

    def _at_start(self, call: Call) -> Attributes:
        record, is_mcp = call.execution.record, isinstance(call.work, McpWork)
        facts = call.work.facts() if isinstance(call.work, McpWork) else {}
        return _known(
            {
                "gen_ai.operation.name": "execute_tool",
                "gen_ai.tool.name": printable(record.tool),
                "gen_ai.tool.type": "extension" if is_mcp else "function",
                "gen_ai.tool.call.arguments": msgspec.json.encode(record.args).decode() if self._arguments else None,
                "gen_ai.agent.name": record.agent,
                "mcp.method.name": "tools/call" if is_mcp else None,
                **{name: fact and one_line(fact, LONGEST_FACT) for name, fact in facts.items()},
                "unhang.run": record.run,
                "unhang.step": record.step,
                "unhang.budget": record.budget,
            }
        )


def _parent(call: Call) -> Context:
    """The current context, unless an MCP request names its own parent, as a host's does."""
    meta = call.work.meta if isinstance(call.work, McpWork) else {}
    if "traceparent" not in meta:
        return context.get_current()
    return propagate.extract({key: value for key, value in meta.items() if isinstance(value, str)})


def _end(span: Span, work: Work, outcome: Outcome) -> None:
    code = work.error_code(outcome) if isinstance(work, McpWork) else None
    status_code = str(code) if type(code) is int else None
    diagnosis, error_type = outcome.diagnosis, status_code or _error_type(outcome)
    attributes: dict[str, Value | None] = {
        "unhang.call.id": outcome.id,
        "unhang.status": outcome.status.value,
        "unhang.reason": outcome.reason and outcome.reason.value,
        "unhang.verdict": diagnosis.verdict.value if diagnosis else None,
        "unhang.waiting_on": diagnosis.waiting_on if diagnosis else None,
        "unhang.late": outcome.late or None,
        "unhang.repeat_of": outcome.repeat_of,
        "error.type": error_type,
        "rpc.response.status_code": status_code,
    }
    span.set_attributes(_known(attributes))
    if error_type:
        # Not the error's own text, which often quotes the arguments.
        span.set_status(StatusCode.ERROR, f"{outcome.status}: {error_type}")
    span.end()


def _error_type(outcome: Outcome) -> str | None:
    if outcome.status is Status.OK:
        return None
    if outcome.reason:
        return outcome.reason.value
    return "tool_error" if outcome.error is None else type(outcome.error).__qualname__


def _known(attributes: dict[str, Value | None]) -> Attributes:
    return {name: value for name, value in attributes.items() if value is not None}
