"""The scenes. Each prints what really happened, and stops the tour if that is not what it set out to show."""

import json
import logging
import os
import queue
import threading
import time
from pathlib import Path

import httpx
from rich.console import Console
from rich.padding import Padding
from rich.panel import Panel
from rich.text import Text

from unhang.config import AlertSettings, ChannelSettings, Config
from unhang.config.model import Layer
from unhang.core.outcome import Outcome
from unhang.core.problems import UnhangError
from unhang.core.record import Record
from unhang.core.status import Effect
from unhang.demo import world
from unhang.guard import Guard

BUDGET = 1.0
PHONE_WIDTH = 56
MAIL = {"to": "ada@example.com", "subject": "Your refund"}
STOCK: Layer = {"effect": Effect.READ, "budget": 0.5, "cut": 1.5}  # `cut` is 30 s unless it is set.
NO_WAIT_FOR_POOL = httpx.Timeout(None, pool=0.1)


def tour(directory: Path, console: Console) -> None:
    """Keeps all its files in `directory`, and reads none of the user's."""
    logging.getLogger("unhang").addHandler(logging.NullHandler())
    journal = directory / "demo.db"
    with world.Server(silent=False) as phone:
        alerts = AlertSettings(channels=(ChannelSettings("notifly", phone.url, "demo-token"),))
        guard = Guard(Config(defaults={"budget": BUDGET}, tools={"stock": STOCK}, alerts=alerts), journal)
        scenes = Scenes(guard, console)
        try:
            with guard.agent("support-bot", run="ticket-42") as agent:
                agent.step("write to the customer")
                scenes.mail()
                scenes.silent_mcp_server(directory, journal)
                agent.step("look up the order")
                scenes.alert(phone)
                agent.step("check the stock")
                scenes.recovery()
        finally:
            guard.close(wait=0)


class Scenes:
    def __init__(self, guard: Guard, console: Console) -> None:
        self._guard, self._console, self._number = guard, console, 0

    def mail(self) -> None:
        finished = threading.Event()
        self._guard.subscribe(lambda event: finished.set() if event.kind == "late" else None)
        with world.Server() as server:

            def send_mail(to: str, subject: str) -> str:
                return server.ask(f"{to}: {subject}")

            self._heading("A mail server takes a mail and goes silent. The call still comes back.")
            first = self._show(self._guard.call("send_mail", send_mail, MAIL))
            _expect(first.status == "unknown", "an unknown outcome")

            self._heading("The model asks again. The repeat joins the first call, and sends nothing.")
            self._show(self._guard.call("send_mail", send_mail, MAIL), in_full=False)
            self._line("mails sent", str(server.received.qsize()))

            self._heading("The server answers at last. The next repeat gets that result.")
            server.answers.set()
            finished.wait(world.PATIENCE)
            late = self._show(self._guard.call("send_mail", send_mail, MAIL))
            self._line("mails sent", str(server.received.qsize()))
            _expect(late.late and server.received.qsize() == 1, "one mail and its late result")

    def silent_mcp_server(self, directory: Path, journal: Path) -> None:
        self._heading("An MCP server behind `unhang proxy` never answers a call. The session lives on.")
        config = directory / "unhang.toml"
        config.write_text(f"[tools.silent]\nbudget = {BUDGET}\n")
        environment = {name: value for name, value in os.environ.items() if not name.startswith("NOTIFLY_")}
        with world.stub_behind_proxy(str(config), environment | {"UNHANG_JOURNAL": str(journal)}) as request:
            silent = request("tools/call", name="silent", arguments={"text": "pay invoice 7"})
            echo = request("tools/call", name="echo", arguments={"text": "still here"})
        _expect(silent and echo, "two replies from the proxy")
        self._line("outcome", "{status}/{reason}".format_map(silent["_meta"]["unhang/outcome"]), "yellow")
        self._line("model reads", silent["content"][0]["text"])
        self._line("next call", echo["content"][0]["text"], "green")

    def alert(self, phone: world.Server) -> None:
        self._heading("A query hangs three times. A person is told, and the password is kept back.")
        with world.Server() as database:

            def db_query(sql: str, password: str) -> str:
                return database.ask(sql)

            for order in (41, 42, 43):
                arguments = {"sql": f"select * from orders where id = {order}", "password": "correct-horse"}
                self._show(self._guard.call("db_query", db_query, arguments, effect="read"), in_full=False)
        try:
            push = json.loads(phone.received.get(timeout=world.PATIENCE))
        except queue.Empty:
            raise _surprise("an alert") from None
        text = Text.assemble((f"{push['title']}\n", "bold"), str(push["message"]))
        panel = Panel(text, title="Notifly · now", title_align="left", width=PHONE_WIDTH, border_style="red")
        self._console.print(Padding(panel, (1, 3, 0, 3)))

    def recovery(self) -> None:
        self._heading("An outage leaves a pool's two connections hanging. They are cut, and the pool comes back.")
        limits = httpx.Limits(max_connections=2)
        with world.Server() as shop, httpx.Client(limits=limits, timeout=NO_WAIT_FOR_POOL, trust_env=False) as client:

            def stock(item: str) -> str:
                return client.post(shop.url, content=item).text

            def ask(item: str) -> Outcome:
                return self._show(self._guard.call("stock", stock, {"item": item}), in_full=False)

            hung = [ask("kettle"), ask("toaster")]
            shop.answers = threading.Event()  # The two requests that it has taken are lost for good.
            shop.answers.set()
            self._line("server", "is back, but the next call finds the pool empty")
            ask("teapot")
            records = [self._once_cut(outcome) for outcome in hung]
            for record in records:
                self._line("cut", record.cut or "")
            if all(record.cut_at for record in records):  # Otherwise they say what this platform lacks.
                _expect(ask("teapot").status == "ok", "the pool to come back")

    def _once_cut(self, outcome: Outcome) -> Record:
        """The call's record, once its tool has ended or cannot be cut."""
        give_up = time.monotonic() + world.PATIENCE
        while time.monotonic() < give_up:
            with self._guard.engine.journal.reading() as store:
                record = store.call(outcome.id)
            if record and record.cut and (record.ended or record.cut_at is None):
                return record
            time.sleep(0.05)
        raise _surprise("a cut")

    def _heading(self, text: str) -> None:
        self._number += 1
        self._console.print(Text(f"\n{self._number}. {text}", "bold"))

    def _show(self, outcome: Outcome, *, in_full: bool = True) -> Outcome:
        status = f"{outcome.status}/{outcome.reason}" if outcome.reason else f"{outcome.status}"
        colour = "green" if outcome.status == "ok" else "yellow"
        self._line("outcome", f"{status}{', late' if outcome.late else ''} after {outcome.elapsed:.2f} s", colour)
        if in_full:
            if outcome.diagnosis:
                self._line("verdict", outcome.diagnosis.summary)
            self._line("model reads", " ".join(outcome.for_model().split()))
        return outcome

    def _line(self, label: str, text: str, style: str = "") -> None:
        lines = Text(text, style).wrap(self._console, max(min(self._console.width, 100) - 17, 20))
        for number, line in enumerate(lines):
            self._console.print(Text.assemble((f"   {'' if number else label:13}", "dim"), line))


def _expect(happened: object, what: str) -> None:
    if not happened:
        raise _surprise(what)


def _surprise(what: str) -> UnhangError:
    return UnhangError(f"The demo expected {what}, and did not see that. If this machine is very busy, run it again.")
