"""Serves the page until it is told to stop."""

import os
import secrets
import threading
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager

from unhang.core.problems import UnhangError, missing_extra
from unhang.journal import Journal
from unhang.mcp.http import serving
from unhang.mcp.http.endpoint import is_loopback
from unhang.telemetry.tally import Tally
from unhang.ui.pairing import Pairing

FIRST_COUNT_SECONDS = 1.0


def require_web(feature: str) -> None:
    try:
        import starlette  # noqa: F401
        import uvicorn  # noqa: F401
    except ImportError:
        raise missing_extra(feature, "web") from None


def serve(journal: Journal, address: str, announce: Callable[[str], object], secret: bytes | None = None) -> None:
    """Blocks until SIGINT or SIGTERM. `announce` is given the link, once that works. For `secret`, see `Pairing`."""
    host, port = serving.parse_address(address)
    require_web("unhang ui")
    from unhang.ui.access import METRICS_TOKEN_VARIABLE, Access
    from unhang.ui.app import make_app

    if journal.instant:
        raise UnhangError('A "memory" journal is seen only by its own process. Give --journal a file or a URL.')
    journal.salt()  # A journal that cannot be opened is an error here, not an empty page.
    token, stop = secrets.token_urlsafe(24), threading.Event()
    metrics_token = os.environ.get(METRICS_TOKEN_VARIABLE, "").strip()
    routes = make_app(journal, _start_metrics(journal, stop))
    app = Access(routes, token, metrics_token, Pairing(journal.name, secret), local=is_loopback(host))

    @asynccontextmanager
    async def while_serving(url: str) -> AsyncIterator[None]:
        announce(f"{url}/?token={token}")
        yield

    try:
        serving.run(app, host, port, while_serving)
    finally:
        stop.set()


def _start_metrics(journal: Journal, stop: threading.Event) -> Callable[[], bytes]:
    try:
        from unhang.ui.scraping import JournalCollector
    except ImportError:
        return _no_metrics
    tally = Tally(journal)
    threading.Thread(target=tally.follow, args=(stop,), name="unhang-tally", daemon=True).start()
    tally.has_caught_up.wait(FIRST_COUNT_SECONDS)
    return JournalCollector(journal, tally).text


def _no_metrics() -> bytes:
    raise missing_extra("/metrics", "prometheus")
