"""The HTTP requests of one MCP session: its headers, and the redirects that may be followed."""

import contextlib
import functools
import ssl
from collections.abc import AsyncIterator, Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TypeVar

import httpx

from unhang.core.problems import UnhangError
from unhang.mcp import wire
from unhang.mcp.http import events
from unhang.mcp.http.endpoint import Endpoint, is_loopback
from unhang.mcp.http.mirror import SESSION, VERSION, Mirror, encode_value
from unhang.system.futures import start_job

CONNECT_SECONDS = 10.0
# Shorter than any common server keeps an idle connection. A request sent just as the server closes it is lost, and
# nobody can tell whether it was carried out.
KEEP_ALIVE_SECONDS = 1.5
MAX_REDIRECTS = 3

Stream = contextlib.AbstractAsyncContextManager[httpx.Response]
T = TypeVar("T")


class DaemonExecutor(ThreadPoolExecutor):
    """For a loop's name look-ups. The usual one is joined at exit, so a hung resolver would keep the process alive."""

    def submit(self, fn: Callable[..., T], /, *args: Any, **kwargs: Any) -> Future[T]:
        return start_job(lambda: fn(*args, **kwargs))


class Client:
    def __init__(self, endpoint: Endpoint) -> None:
        self.session: str | None = None
        self.version: str | None = None
        self.mirror = Mirror()
        try:
            self._url = httpx.URL(endpoint.url)
            self._http = httpx.AsyncClient(
                headers={"User-Agent": "unhang"},
                verify=_trusted_certificates()
                if self._url.scheme == "https"
                else ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT),
                # The relay has the deadlines, and the upstream bounds how many requests are open.
                timeout=httpx.Timeout(None, connect=CONNECT_SECONDS),
                limits=httpx.Limits(max_keepalive_connections=8, keepalive_expiry=KEEP_ALIVE_SECONDS),
                trust_env=not is_loopback(endpoint.host),
            )
        except (httpx.InvalidURL, ImportError, OSError, ValueError) as error:
            raise UnhangError(
                f"Cannot connect to {endpoint.shown} ({type(error).__name__}). "
                "Check the URL, and the variables HTTPS_PROXY, ALL_PROXY and SSL_CERT_FILE."
            ) from None
        self._http.headers.update(endpoint.headers)

    def post(self, message: wire.Message, trace: Callable[..., object] | None = None) -> Stream:
        headers = {"Accept": f"application/json, {events.CONTENT_TYPE}", "Content-Type": "application/json"}
        if message.modern:
            headers |= self.mirror.headers(message)
        elif message.method != "initialize":
            headers |= self._session_headers()
        return self._open("POST", headers, message.raw, trace)

    def get(self, last_event_id: bytes) -> Stream:
        headers = {"Accept": events.CONTENT_TYPE, **self._session_headers()}
        if last_event_id:
            headers["Last-Event-ID"] = last_event_id.decode("latin-1")
        return self._open("GET", headers)

    def delete(self) -> Stream:
        return self._open("DELETE", self._session_headers())

    async def close(self) -> None:
        await self._http.aclose()

    def _session_headers(self) -> dict[str, str]:
        known = {SESSION: self.session, VERSION: self.version and encode_value(self.version)}
        return {name: value for name, value in known.items() if value}

    @contextlib.asynccontextmanager
    async def _open(
        self, method: str, headers: dict[str, str], body: bytes = b"", trace: Callable[..., object] | None = None
    ) -> AsyncIterator[httpx.Response]:
        # A small compressed chunk could unpack to far more than the size limit.
        all_headers = httpx.Headers({**headers, "Accept-Encoding": "identity"}, encoding="latin-1")
        for redirects_left in reversed(range(MAX_REDIRECTS + 1)):
            stream = self._http.stream(
                method, self._url, headers=all_headers, content=body, extensions={"trace": trace}
            )
            async with stream as response:
                if not (redirects_left and self._follow(response)):
                    yield response
                    return

    def _follow(self, response: httpx.Response) -> bool:
        """Only within the origin, as from /mcp to /mcp/: the headers hold credentials."""
        if response.status_code not in (307, 308) or not response.next_request:
            return False
        old, new = self._url, response.next_request.url
        if (old.scheme, old.netloc) != (new.scheme, new.netloc):
            return False
        self._url = new.copy_with(userinfo=old.userinfo)
        return True


def is_event_stream(response: httpx.Response) -> bool:
    return response.is_success and response.headers.get("Content-Type", "").lower().startswith(events.CONTENT_TYPE)


async def read_body(response: httpx.Response) -> wire.Body:
    body = wire.Body()
    async for chunk in response.aiter_bytes():
        body.add(chunk)
        if body.overflowed:
            break
    return body


@functools.cache
def _trusted_certificates() -> ssl.SSLContext:
    return httpx.create_ssl_context()
