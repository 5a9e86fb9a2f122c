"""Who may ask. The page shows what agents did and can let a write be repeated, so loopback alone is not enough."""

from starlette.datastructures import MutableHeaders
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from unhang.mcp.http.serving import bearer, is_own_host, is_token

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

    def __init__(self, app: ASGIApp, token: str, metrics_token: str, *, local: bool) -> None:
        self._app, self._token, self._metrics_token, self._local = app, token, metrics_token, local

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_HEADERS)
            await send(message)

        app = self._refusal(Request(scope)) or self._app
        await app(scope, receive, send_with_headers)

    def _refusal(self, request: Request) -> Response | None:
        headers, path = request.headers, request.scope["path"]
        if not is_own_host(headers, self._local):
            return PlainTextResponse("This page answers only to localhost.", 403)
        if "Origin" in headers and headers["Origin"].partition("://")[2].lower() != headers["Host"].lower():
            return PlainTextResponse("Pages of other origins may not use this one.", 403)
        if path.startswith("/static/"):  # Our own files, which hold nothing from the journal.
            return None
        given = bearer(headers) or (request.query_params.get("token", "") if request.method in ("GET", "HEAD") else "")
        if is_token(given, self._token) or (path == "/metrics" and is_token(given, self._metrics_token)):
            return None
        remedy = (
            f"Start `unhang ui` with {METRICS_TOKEN_VARIABLE} set, and send that as a bearer token."
            if path == "/metrics"
            else "Open the link that `unhang ui` printed. It is new each time."
        )
        return PlainTextResponse(f"The token is missing or wrong. {remedy}", 401, {"WWW-Authenticate": "Bearer"})
