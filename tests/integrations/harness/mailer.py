"""A write that hangs, as a plain and as an async function."""

import asyncio
import threading

import unhang


class Mailer:
    def __init__(self):
        self.sent = []
        self.started, self.released, self.told_to_stop = threading.Event(), threading.Event(), threading.Event()

    def release(self):
        self.released.set()

    def tool(self, kind="def"):
        return self._plain() if kind == "def" else self._async()

    def _plain(self):
        def send(to: str, urgent: bool = False) -> str:
            """Sends a mail."""
            unhang.current().on_cancel(self.told_to_stop.set)
            self.sent.append(to)
            self.started.set()
            self.released.wait()
            return f"sent to {to}"

        return send

    def _async(self):
        async def send(to: str, urgent: bool = False) -> str:
            """Sends a mail."""
            self.sent.append(to)
            self.started.set()
            try:
                while not self.released.is_set():
                    await asyncio.sleep(0.01)
            except asyncio.CancelledError:
                self.told_to_stop.set()
                raise
            return f"sent to {to}"

        return send
