"""Who may ask. The page shows what agents did and can let a write be repeated, so loopback alone is not enough."""

from starlette.datastructures import MutableHeaders
from starlette.requests import Request
from starlette.responses import HTMLResponse, JSONResponse, PlainTextResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from unhang.mcp.http.serving import bearer, is_own_host, is_token
from unhang.ui.app import STATIC
from unhang.ui.pairing import Pairing

METRICS_TOKEN_VARIABLE = "UNHANG_METRICS_TOKEN"

_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; base-uri 'none'; "
    "form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'"
)
_HEADERS = {
    "Content-Security-Policy": _POLICY,
    "Cache-Control": "no-store",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",  # The address holds the token.
    "X-Content-Type-Options": "nosniff",
}


class Access:
    """There is no cookie: a browser would send it to every other port of this host too."""

    def __init__(self, app: ASGIApp, token: str, metrics_token: str, pairing: Pairing, *, local: bool) -> None:
        self._pairing = pairing
        self._app, self._token, self._metrics_token, self._local = app, token, metrics_token, local

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_HEADERS)
            await send(message)

        app = self._own_answer(Request(scope)) or self._app
        await app(scope, receive, send_with_headers)

    def _own_answer(self, request: Request) -> Response | None:
        """None if the request may pass."""
        headers, path = request.headers, request.scope["path"]
        if not is_own_host(headers, self._local):
            return PlainTextResponse("This page answers only to localhost.", 403)
        if "Origin" in headers and headers["Origin"].partition("://")[2].lower() != headers["Host"].lower():
            return PlainTextResponse("Pages of other origins may not use this one.", 403)
        if path.startswith("/static/"):  # Our own files, which hold nothing from the journal.
            return None
        given = bearer(headers) or (request.query_params.get("token", "") if request.method in ("GET", "HEAD") else "")
        port = request.scope["server"][1]
        if is_token(given, self._token):
            wants_key = (request.method, path) == ("POST", "/api/pair")
            return JSONResponse({"key": self._pairing.take_key(port)}) if wants_key else None
        if is_token(given, self._pairing.token(port)) or (path == "/metrics" and is_token(given, self._metrics_token)):
            return None
        return self._refusal(path)

    def _refusal(self, path: str) -> Response:
        headers = {"WWW-Authenticate": "Bearer", "Unhang-Challenge": self._pairing.challenge}
        if path == "/":  # The page holds nothing from the journal, and a paired browser can go on from there.
            return HTMLResponse((STATIC / "index.html").read_bytes(), 401, headers)
        remedy = (
            f"Start `unhang ui` with {METRICS_TOKEN_VARIABLE} set, and send that as a bearer token."
            if path == "/metrics"
            else "Open the link that `unhang ui` printed. It is new each time."
        )
        return PlainTextResponse(f"The token is missing or wrong. {remedy}", 401, headers)
