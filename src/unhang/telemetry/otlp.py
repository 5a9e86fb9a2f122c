"""Tracing for the proxy, whose user has no code in which to set up an exporter."""

import logging
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from unhang.core.problems import UnhangError, missing_extra
from unhang.guard import Guard
from unhang.telemetry import trace_calls

LAST_EXPORT_SECONDS = 2.0


@contextmanager
def sending_spans(guard: Guard) -> Iterator[None]:
    """Sends spans by OTLP over HTTP, as the standard OTEL_* variables say."""
    exporters = os.environ.get("OTEL_TRACES_EXPORTER", "").strip().lower() or "otlp"
    protocol = os.environ.get("OTEL_EXPORTER_OTLP_TRACES_PROTOCOL") or os.environ.get("OTEL_EXPORTER_OTLP_PROTOCOL")
    if exporters == "none":
        yield
        return
    if exporters != "otlp" or protocol not in (None, "", "http/protobuf"):
        logging.getLogger("unhang").warning(
            "--otel sends only OTLP as http/protobuf, and the OTEL_* variables ask for something else. "
            "Point OTEL_EXPORTER_OTLP_ENDPOINT at the collector's HTTP port, usually 4318."
        )
    try:
        from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
        from opentelemetry.sdk.resources import Resource
        from opentelemetry.sdk.trace import TracerProvider
        from opentelemetry.sdk.trace.export import BatchSpanProcessor
    except ImportError:
        raise missing_extra("--otel", "otel") from None

    is_named = os.environ.get("OTEL_SERVICE_NAME") or "service.name" in os.environ.get("OTEL_RESOURCE_ATTRIBUTES", "")
    try:
        provider = TracerProvider(
            resource=Resource.create({} if is_named else {"service.name": "unhang-proxy"}), shutdown_on_exit=False
        )
        provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
    except ValueError as error:
        raise UnhangError(f"--otel cannot use its settings ({error}). Check the OTEL_* variables.") from None
    trace_calls(guard, tracer_provider=provider)
    try:
        yield
    finally:
        # The SDK would go on trying a collector that is away, and the host is waiting for us to exit.
        last_export = threading.Thread(target=provider.shutdown, name="unhang-spans", daemon=True)
        last_export.start()
        last_export.join(LAST_EXPORT_SECONDS)
