"""A plain tool under each framework runs on the guard's own thread, so it can be cut."""

import socket
import threading
from contextlib import closing, suppress

from tests.cutting.servers import Server
from tests.integrations.harness.base import MAY_HAVE_HAPPENED, Script, ask
from tests.support.waiting import aeventually


async def test_a_hung_tool_is_cut_and_its_retry_sends_nothing(harness, guard_with):
    freed = threading.Event()

    def pay(order: int) -> str:
        """Pays."""
        try:
            for _ in range(3):
                with suppress(OSError), socket.create_connection(server.address) as connection:
                    connection.sendall(b"hang")
                    connection.recv(1)
            return "paid"
        finally:
            freed.set()

    call, guard = ask("pay", order=7), guard_with(pay={"budget": 1, "grace": 0, "cut": 0.1})
    with closing(Server()) as server:
        assert await harness(Script(call), [pay], guard).run() == "finished"
        await aeventually(lambda: freed.is_set() and not guard.engine.driver.running)
    [record] = guard.calls()
    assert (MAY_HAVE_HAPPENED in call.shown, len(server.hung)) == (True, 1)
    assert (record.unresolved, bool(record.cut_at)) == (True, True)
