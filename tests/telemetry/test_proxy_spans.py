"""`unhang proxy --otel`, with the real exporter and a collector on loopback."""

import contextlib
import json
import os
import subprocess
import sys

import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from tests.mcp.proxy.stage import Stage
from tests.support.cli import UNHANG, python
from tests.support.hanging import LONG
from tests.support.receiver import Receiver

TRACE, PARENT = "4bf92f3577b34da6a3ce929d0e0e4736", "00f067aa0ba902b7"
HOSTS_META = {"traceparent": f"00-{TRACE}-{PARENT}-01", "tracestate": "host=1"}
SAYS_ITS_META = """
    import json, sys
    for line in sys.stdin:
        request = json.loads(line)
        if "id" in request:
            result = {"tools": [], "content": [], "heard": request.get("params", {}).get("_meta")}
            print(json.dumps({"jsonrpc": "2.0", "id": request["id"], "result": result}), flush=True)
"""


def metas_heard(metas, *flags, collector=None, stderr=None, variables=None):
    """Makes a call with each `_meta`, and returns what the server got, less the proxy's own progress token."""
    environment = {name: value for name, value in os.environ.items() if not name.startswith("OTEL_")}
    if collector:
        environment |= {"OTEL_EXPORTER_OTLP_ENDPOINT": collector.url, "OTEL_EXPORTER_OTLP_TIMEOUT": "600"}
    command = [sys.executable, "-X", "importtime", *UNHANG[1:], "proxy", *flags, "--", *python(SAYS_ITS_META)]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": stderr or subprocess.DEVNULL}
    heard = []
    with subprocess.Popen(
        command, env=environment | {"NO_PROXY": "127.0.0.1", **(variables or {})}, text=True, **pipes
    ) as proxy:
        try:
            for number, meta in enumerate(metas):
                params = {"name": "echo", "arguments": {"number": number}, "_meta": meta}
                request = {"jsonrpc": "2.0", "id": number, "method": "tools/call", "params": params}
                print(json.dumps(request), file=proxy.stdin, flush=True)
                heard.append(json.loads(proxy.stdout.readline())["result"]["heard"])
            proxy.stdin.close()
            assert proxy.wait(LONG) == 0
        finally:
            proxy.kill()
    return [{key: value for key, value in meta.items() if key != "progressToken"} for meta in heard]


def test_a_hosts_traceparent_is_kept_and_is_the_parent_and_without_one_ours_is_sent():
    with Receiver() as collector:
        kept, added, odd = metas_heard([HOSTS_META, None, {"traceparent": 7}], "--otel", collector=collector)
    exports = [ExportTraceServiceRequest.FromString(request.body) for request in collector.received]
    under_host, own, _ = (span for e in exports for span in e.resource_spans[0].scope_spans[0].spans)
    assert (kept, odd) == (HOSTS_META, {"traceparent": 7})
    assert (under_host.name, under_host.trace_id.hex()) == ("tools/call echo", TRACE)
    assert (under_host.parent_span_id.hex(), own.parent_span_id) == (PARENT, b"")
    assert added["traceparent"].startswith(f"00-{own.trace_id.hex()}-{own.span_id.hex()}-")


def test_a_collector_that_hangs_holds_up_neither_a_call_nor_the_exit():
    with Receiver("hang") as collector:
        assert metas_heard([HOSTS_META], "--otel", collector=collector) == [HOSTS_META]
        assert len(collector.attempts) == 1


@pytest.mark.parametrize("meta", [HOSTS_META, {}])
def test_unless_it_is_switched_on_meta_passes_as_it_is_and_opentelemetry_is_not_imported(tmp_path, meta):
    with open(tmp_path / "stderr", "w") as stderr:
        assert metas_heard([meta], stderr=stderr) == [meta]
    imports = (tmp_path / "stderr").read_text()
    assert "unhang.telemetry" in imports
    assert "opentelemetry" not in imports


def test_a_span_is_an_mcp_clients_and_names_the_request_the_server_and_its_error_code(tmp_path):
    with Receiver() as collector, contextlib.closing(Stage(tmp_path)) as stage:
        environment = {"OTEL_EXPORTER_OTLP_ENDPOINT": collector.url, "OTEL_SDK_DISABLED": "false", "NO_PROXY": "*"}
        host, server = stage.start("--otel", "--name", "mail", env=environment | {"OTEL_TRACES_EXPORTER": "otlp"})
        id = stage.call()
        server.send(id=server.expect("tools/call")["id"], error={"code": -32602, "message": "No such user"})
        host.read()
        stage.process.stdin.close()
        stage.process.wait(LONG)
    [span] = ExportTraceServiceRequest.FromString(collector.received[0].body).resource_spans[0].scope_spans[0].spans
    assert span.kind == span.SPAN_KIND_CLIENT
    assert {each.key: each.value.string_value for each in span.attributes}.items() >= {
        "jsonrpc.request.id": str(id),
        "mcp.protocol.version": "2025-11-25",
        "network.transport": "pipe",
        "unhang.server": "mail",
        "error.type": "-32602",
        "rpc.response.status_code": "-32602",
    }.items()


@pytest.mark.parametrize(
    ("variables", "sends"), [({"OTEL_TRACES_EXPORTER": "none"}, False), ({"OTEL_EXPORTER_OTLP_PROTOCOL": "grpc"}, True)]
)
def test_no_exporter_sends_nothing_and_another_protocol_gets_a_warning(tmp_path, variables, sends):
    with Receiver() as collector, open(tmp_path / "stderr", "w") as stderr:
        metas_heard([{}], "--otel", collector=collector, stderr=stderr, variables=variables)
    assert (bool(collector.received), "only OTLP as http/protobuf" in (tmp_path / "stderr").read_text()) == (
        sends,
        sends,
    )
