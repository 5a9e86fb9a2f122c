"""One HTTP request, under one deadline.

It uses httpx's transport without its client, which would log the URL. A webhook's URL is its secret.
"""

import base64
import ssl
import subprocess
import sys
import time
from contextlib import closing, suppress
from email.utils import parsedate_to_datetime
from functools import cache
from typing import Any
from urllib.request import getproxies, proxy_bypass

import httpcore  # noqa: F401  httpx would import it later, outside the gate that holds forks back.
import httpx

from unhang.alerts.formats import Request
from unhang.alerts.model import Attempt, State
from unhang.system.futures import start_job

MAX_REPLY = 4096
_CONNECT = """
import faulthandler, socket, sys
faulthandler.dump_traceback_later(float(sys.argv[3]), exit=True)  # Our parent may not live to end us.
socket.create_connection((sys.argv[1], int(sys.argv[2]))).close()
"""
_TRY_AGAIN = frozenset({408, 425, 429, *range(500, 600)})
_REMEDIES = {
    **dict.fromkeys((401, 403), "Check the channel's token."),
    **dict.fromkeys((404, 405, 410), "Check the channel's url."),
    **dict.fromkeys(range(300, 400), "Set the channel's url to the address that this one leads to."),
}


def post(request: Request, limit: float, method: str = "POST") -> Attempt:
    """Nothing can interrupt the look-up of a name, so the request is made on a thread that we can leave behind."""
    try:
        url = httpx.URL(request.url)
    except httpx.InvalidURL:
        return Attempt(State.REJECTED, "Its url is not a web address. Correct it.")
    headers = {"Content-Type": "application/json", "User-Agent": "unhang"}
    if url.userinfo:
        headers["Authorization"] = "Basic " + base64.b64encode(f"{url.username}:{url.password}".encode()).decode()
    deadline = _Deadline(limit)
    extensions = {"timeout": httpx.Timeout(limit).as_dict(), "trace": deadline.trace}
    message = httpx.Request(method, url, headers=headers | request.headers, content=request.body, extensions=extensions)
    try:
        attempt = start_job(lambda: _exchange(message, limit))
    except RuntimeError:  # Python 3.12 starts no thread once the program is ending.
        return _no_answer(limit) if _hangs_connecting(url, limit / 2) else _exchange(message, limit)
    with suppress(TimeoutError):
        return attempt.result(limit)
    return attempt.result() if deadline.has_sent else _no_answer(limit)


def _hangs_connecting(url: httpx.URL, limit: float) -> bool:
    """Tries it in a child, which can be killed."""
    if getattr(sys, "frozen", False):  # The executable is then the user's own program.
        return False
    target = httpx.URL(_proxy_for(url) or url)
    port = target.port or (443 if target.scheme == "https" else 80)
    try:
        subprocess.run(
            [sys.executable, "-P", "-c", _CONNECT, target.host, str(port), str(limit + 1)],
            input=b"",
            capture_output=True,
            timeout=limit,
        )
    except (subprocess.TimeoutExpired, OSError) as error:
        return isinstance(error, subprocess.TimeoutExpired)
    return False


def _no_answer(limit: float) -> Attempt:
    return Attempt(State.WAITING, f"It gave no answer in {limit:.3g} s.")


def _exchange(message: httpx.Request, limit: float) -> Attempt:
    try:
        transport = httpx.HTTPTransport(verify=_tls(message.url.scheme), proxy=_proxy_for(message.url))
        with transport, closing(transport.handle_request(message)) as response:
            return _judge(response)
    except httpx.TimeoutException:
        return _no_answer(limit)
    except httpx.ConnectError as error:
        return Attempt(State.WAITING, f"It cannot be reached: {error}.")
    except httpx.TransportError as error:
        return Attempt(State.WAITING, f"The connection failed: {error}")


class _Deadline:
    """httpx times each read by itself, so a server that trickles its reply would hold us for ever."""

    def __init__(self, limit: float) -> None:
        self._end = time.monotonic() + limit
        self.has_sent = False  # From then on, each wait ends by the deadline.

    def trace(self, event: str, info: dict[str, Any]) -> None:
        if event.endswith("start_tls.started"):
            info["timeout"] = self._left()
        elif event.endswith("send_request_headers.started"):
            self.has_sent = True
            self._left()  # A try that was left behind must send nothing: the next one will.
        elif event.endswith(("connect_tcp.complete", "start_tls.complete")):
            stream = info["return_value"]
            read = stream.read
            stream.read = lambda max_bytes, timeout=None: read(max_bytes, self._left())

    def _left(self) -> float:
        if (left := self._end - time.monotonic()) <= 0:
            raise httpx.ReadTimeout("The deadline has passed.")
        return left


def _proxy_for(url: httpx.URL) -> str | None:
    proxies = {} if url.host in ("127.0.0.1", "localhost", "::1") or proxy_bypass(url.host) else getproxies()
    proxy = proxies.get(url.scheme) or proxies.get("all")
    return f"http://{proxy}" if proxy and "://" not in proxy else proxy


@cache
def _tls(scheme: str) -> ssl.SSLContext:
    # Loading the certificates is slow, and plain HTTP does not use them.
    return httpx.create_ssl_context() if scheme == "https" else ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)


def _judge(response: httpx.Response) -> Attempt:
    if response.is_success:
        return Attempt(State.SENT)
    status = response.status_code
    parts = (f"It answered {status} {httpx.codes.get_reason_phrase(status)}".strip() + ".", _REMEDIES.get(status))
    detail = " ".join(part for part in (*parts, _said(response)) if part)
    return Attempt(State.WAITING if status in _TRY_AGAIN else State.REJECTED, detail, _retry_after(response))


def _said(response: httpx.Response) -> str | None:
    body = b""
    with suppress(httpx.TransportError):
        for chunk in response.iter_raw():
            body += chunk
            if len(body) > MAX_REPLY:
                return None
        words = body.decode(errors="replace").strip()
        if words.strip("{}") and not words.startswith("<"):  # An error page is of no use on one line.
            return f"It said: {words}"
    return None  # Half a reply may end in half a secret, which could not be recognised.


def _retry_after(response: httpx.Response) -> float:
    value = response.headers.get("Retry-After", "").strip()
    try:
        return float(value) if value.isdigit() else parsedate_to_datetime(value).timestamp() - time.time()
    except (ValueError, OverflowError):
        return 0.0
