"""An MCP server whose tools write to the ledger. It heeds every second cancel, as a server may ignore them.

Usage: python -m benchmarks.crash.server LEDGER
"""

import asyncio
import json
import sys

from benchmarks.crash import drivers, stdio
from benchmarks.crash.ledger import CommitReplyLost, Ledger, Rejected

TOOLS = ("plain", "guard_keyed", "client_keyed")
RESULTS = {
    "initialize": {
        "protocolVersion": "2025-11-25",
        "capabilities": {"tools": {}},
        "serverInfo": {"name": "ledger", "version": "1"},
    },
    "tools/list": {"tools": [{"name": name, "inputSchema": {"type": "object"}} for name in TOOLS]},
}


class Server:
    def __init__(self, ledger):
        self._ledger = ledger
        self._cancellable = {}

    async def handle(self, line):
        message = json.loads(line)
        method, params = message["method"], message.get("params", {})
        if method == "notifications/cancelled" and params["requestId"] in self._cancellable:
            self._cancellable[params["requestId"]].cancel()
        elif method == "tools/call":
            stdio.send({"jsonrpc": "2.0", "id": message["id"], **await self._call(message["id"], params["arguments"])})
        elif "id" in message:
            stdio.send({"jsonrpc": "2.0", "id": message["id"], "result": RESULTS.get(method, {})})

    async def _call(self, request_id, arguments):
        if arguments["call"] % 2:
            self._cancellable[request_id] = asyncio.current_task()
        try:
            return _result(str(await self._ledger.awrite(**arguments)))
        except Rejected as error:
            return _result(str(error), isError=True)
        except CommitReplyLost:
            return _result(drivers.TEXTS[arguments["call"] % len(drivers.TEXTS)], isError=True)
        except TimeoutError:
            return _result("The request to the ledger timed out.", isError=True)
        except ConnectionResetError:
            return {"error": {"code": -32000, "message": "Connection closed"}}
        finally:
            self._cancellable.pop(request_id, None)


def _result(text, **more):
    return {"result": {"content": [{"type": "text", "text": text}], **more}}


if __name__ == "__main__":
    asyncio.run(stdio.serve(Server(Ledger(sys.argv[1])).handle))
