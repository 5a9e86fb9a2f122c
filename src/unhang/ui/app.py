"""The routes. Each is a plain function, so that Starlette runs it on a thread: the journal may keep it waiting."""

from collections.abc import Callable
from pathlib import Path

import msgspec
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response
from starlette.routing import Route

from unhang.core.problems import JournalError, ResolveError, UnhangError
from unhang.core.redaction import redact_text
from unhang.journal import Journal, review
from unhang.ui import views
from unhang.ui.finding import Filters

STATIC = Path(__file__).with_name("static")
# Not left to the system's table, by which a browser on Windows may refuse our modules.
_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}


def make_app(journal: Journal, metrics: Callable[[], bytes]) -> Starlette:
    files = {path.name: path for path in STATIC.iterdir() if path.suffix in _TYPES}

    def file(request: Request) -> Response:
        path = files.get(request.path_params.get("name", "index.html"))
        return Response(path.read_bytes(), media_type=_TYPES[path.suffix]) if path else Response(status_code=404)

    def overview(request: Request) -> Response:
        # PostgreSQL takes no NUL in a query, and holds none to be found.
        given = {name: value.replace("\0", "") for name, value in request.query_params.items() if value}
        return _json(views.overview(journal, msgspec.convert(given, Filters)))

    def call(request: Request) -> Response:
        return _found(views.call_detail(journal, _id_in(request)), "call")

    def run(request: Request) -> Response:
        return _found(views.run_detail(journal, _id_in(request)), "run")

    def resolve(request: Request) -> Response:
        done, force = request.url.path.endswith("/done"), request.query_params.get("force") == "true"
        return _json({"resolution": review.resolve(journal, _id_in(request), done=done, force=force).resolution})

    def undo(request: Request) -> Response:
        review.withdraw_resolution(journal, _id_in(request))
        return _json({"resolution": None})

    def scrape(request: Request) -> Response:
        try:
            return Response(metrics(), media_type="text/plain; version=0.0.4")
        except UnhangError as error:
            return PlainTextResponse(str(error), 501)

    routes = [
        Route("/", file),
        Route("/static/{name}", file),
        Route("/metrics", scrape),
        Route("/api/overview", overview),
        Route("/api/runs/{id}", run),
        Route("/api/calls/{id}", call),
        Route("/api/calls/{id}/done", resolve, methods=["POST"]),
        Route("/api/calls/{id}/not-done", resolve, methods=["POST"]),
        Route("/api/calls/{id}/undo", undo, methods=["POST"]),
    ]
    statuses = {msgspec.ValidationError: 400, ResolveError: 409, JournalError: 503}
    return Starlette(routes=routes, exception_handlers={kind: _answer_with(code) for kind, code in statuses.items()})


def _id_in(request: Request) -> str:
    given: str = request.path_params["id"]
    return given if given.isascii() and given.isalnum() else ""


def _json(value: object, status: int = 200) -> Response:
    return Response(msgspec.json.encode(value), status, media_type="application/json")


def _found(value: object, what: str) -> Response:
    if value is None:
        return _json({"error": f"This {what} is not in the journal. It may have been pruned."}, 404)
    return _json(value)


def _answer_with(status: int) -> Callable[[Request, Exception], Response]:
    return lambda _, error: _json({"error": redact_text(str(error))}, status)
