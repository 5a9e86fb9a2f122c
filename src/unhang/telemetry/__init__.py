"""Spans for OpenTelemetry and metrics for Prometheus. Each library is imported when its function is called."""

from collections.abc import Callable
from typing import TYPE_CHECKING

from unhang.core.problems import missing_extra

if TYPE_CHECKING:
    from opentelemetry.trace import TracerProvider
    from prometheus_client import CollectorRegistry

    from unhang.guard import Guard
    from unhang.guard.engine import Engine, Observer

__all__ = ["export_metrics", "trace_calls"]


def trace_calls(
    guard: "Guard", *, tracer_provider: "TracerProvider | None" = None, arguments: bool = False
) -> Callable[[], None]:
    """Gives each call a span `execute_tool NAME` under its caller's. Returns a function that ends that.

    With `arguments`, a span also holds the call's arguments, redacted as in the journal.
    """
    try:
        from unhang.telemetry.spans import Spans
    except ImportError:
        raise missing_extra("trace_calls", "otel") from None
    return _observe(guard.engine, Spans(tracer_provider, arguments))


def export_metrics(guard: "Guard", *, registry: "CollectorRegistry | None" = None) -> Callable[[], None]:
    """Adds the guard's metrics to a prometheus_client registry. Returns a function that ends that.

    Guards that share a registry, such as the default one, are added up.
    """
    try:
        from unhang.telemetry.process import collector_in
    except ImportError:
        raise missing_extra("export_metrics", "prometheus") from None
    collector = collector_in(registry)
    collector.add(guard.engine)
    return _observe(guard.engine, collector)


def _observe(engine: "Engine", observer: "Observer") -> Callable[[], None]:
    """It takes the place of an equal one: setup code that runs twice must not report each call twice."""

    def stop() -> None:
        engine.observers = tuple(other for other in engine.observers if other != observer)

    stop()
    engine.observers += (observer,)
    return stop
