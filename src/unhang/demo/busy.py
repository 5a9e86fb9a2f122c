"""A few agents at work, so that the web page has something to show. All that it shows has really happened."""

import logging
import random
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import httpx

from unhang.config import AlertSettings, ChannelSettings, Config, ServerSettings
from unhang.config.model import Layer
from unhang.core.status import Effect
from unhang.demo import world
from unhang.guard import Guard
from unhang.mcp.health import HealthWatch, Target
from unhang.mcp.health.watching import FAILURES_TO_ALERT

QUICK_TICKETS = 24  # Worked at once, so that the plots have dots when the page opens.
TICKET_EVERY = 4.0
MOST_TICKETS = 1000  # About an hour's worth.
POLICIES: dict[str, Layer] = {
    "search_docs": {"budget": 2.0, "effect": Effect.READ},
    "db_query": {"budget": 1.0, "effect": Effect.READ},
    "fetch_page": {"budget": 1.5, "effect": Effect.READ},
    "update_ticket": {"budget": 5.0, "effect": Effect.IDEMPOTENT},
    "send_mail": {"budget": 1.0, "grace": 3600.0},
    "issue_refund": {"budget": 3.0},
    "build_report": {"budget": 30.0, "effect": Effect.READ},
    "sync_contacts": {"budget": 15.0, "effect": Effect.IDEMPOTENT},
}
TOPICS = ("refund policy", "late parcel", "change of address", "invoice copy")


@contextmanager
def agents_at_work(journal: Path) -> Iterator[None]:
    """Reads none of the user's files, and reaches nothing but servers of its own on loopback."""
    logging.getLogger("unhang").addHandler(logging.NullHandler())
    with world.Server(silent=False) as phone, world.Server() as silent:
        alerts = AlertSettings(channels=(ChannelSettings("notifly", phone.url, "demo-token"),))
        guard = Guard(Config(tools=POLICIES, alerts=alerts), journal)
        office = Office(guard, silent)
        try:
            office.open()
            yield
        finally:
            office.closing.set()
            guard.close(wait=0)


class Office:
    def __init__(self, guard: Guard, silent: world.Server) -> None:
        self._guard, self._silent = guard, silent
        self._random = random.Random(7)
        self.closing = threading.Event()

    def open(self) -> None:
        """Returns once there is something for a person to do. The work goes on until `closing` is set."""
        _start(self._check_servers)
        _start(self._batches, "report-bot", "add up the week", "build_report", 22)
        _start(self._batches, "sync-bot", "copy new contacts", "sync_contacts", 13)
        tickets = [_start(self._ticket, 1000 + number) for number in range(QUICK_TICKETS)]
        for thread in (*tickets, _start(self._refund), _start(self._hanging_queries)):
            thread.join(world.PATIENCE)
        _start(self._go_on)

    def _go_on(self) -> None:
        for number in range(QUICK_TICKETS, MOST_TICKETS):
            if self.closing.wait(TICKET_EVERY):
                return
            self._ticket(1000 + number)

    def _ticket(self, number: int) -> None:
        topic = TOPICS[number % len(TOPICS)]
        with self._guard.agent("support-bot", run=f"ticket-{number}") as agent:
            agent.step("look up the order")
            self._takes("db_query", 0.02, sql=f"select * from orders where ticket = {number}")
            self._takes("db_query", 0.012, sql=f"select * from parcels where ticket = {number}")
            agent.step("find the answer")
            self._takes("search_docs", 0.15, query=topic)
            self._takes("fetch_page", 0.4, url=f"https://example.com/parcels/{number}", fails=number % 9 == 0)
            agent.step("write to the customer")
            self._takes("send_mail", 0.12, to=f"customer{number}@example.com", subject=f"Your {topic}")
            self._takes("update_ticket", 0.06, ticket=number, state="solved")

    def _refund(self) -> None:
        def issue_refund(order: int, amount: str, api_key: str) -> str:
            return httpx.post(f"{self._silent.url}/refunds", json={"order": order}, timeout=1.2, trust_env=False).text

        def send_mail(to: str, subject: str) -> str:
            return self._silent.ask(f"{to}: {subject}")

        refund = {"order": 5512, "amount": "49.00 EUR", "api_key": "correct-horse"}
        with self._guard.agent("billing-bot", run="refund-5512") as agent:
            agent.step("check the order")
            self._takes("db_query", 0.02, sql="select * from orders where id = 5512")
            self._takes("search_docs", 0.15, query="refund policy")
            agent.step("pay the money back")
            for _ in range(2):  # The model asks again, and is refused.
                self._guard.call("issue_refund", issue_refund, refund)
            agent.step("write to the customer")
            self._guard.call("send_mail", send_mail, {"to": "customer5512@example.com", "subject": "Your refund"})

    def _hanging_queries(self) -> None:
        with world.Server() as database, self._guard.agent("stock-bot", run="recount") as agent:

            def db_query(sql: str) -> str:
                return database.ask(sql)

            agent.step("count the shelves")
            for shelf in range(self._guard.engine.config.alerts.threshold):
                self._guard.call("db_query", db_query, {"sql": f"select count(*) from stock where shelf = {shelf}"})

    def _batches(self, name: str, step: str, tool: str, seconds: float) -> None:
        for number in range(1, MOST_TICKETS):
            if self.closing.is_set():
                return
            with self._guard.agent(name, run=f"batch-{number}") as agent:
                agent.step(step)
                self._takes(tool, seconds, spread=0.2, batch=number)

    def _takes(
        self, tool: str, typical: float, *, spread: float = 0.65, fails: bool = False, **arguments: object
    ) -> None:
        """Calls a tool that does nothing but take about so many seconds."""
        seconds = typical * self._random.lognormvariate(0, spread)

        def work(**_: object) -> str:
            self.closing.wait(seconds)
            if fails:
                raise LookupError("404 Not Found")
            return "done"

        if not self.closing.is_set():
            self._guard.call(tool, work, arguments)

    def _check_servers(self) -> None:
        working = Target("files", ServerSettings((sys.executable, "-m", "unhang", "stub")))
        broken = Target("calendar", ServerSettings((sys.executable, "-c", "raise SystemExit('no token was given')")))
        watch = HealthWatch(self._guard.engine.journal, self._guard.engine.alerter.send, 0)
        for _ in range(FAILURES_TO_ALERT):
            watch.check([broken])
        watch.check([working])


def _start(job: Callable[..., object], *args: object) -> threading.Thread:
    thread = threading.Thread(target=job, args=args, name="unhang-demo", daemon=True)
    thread.start()
    return thread
