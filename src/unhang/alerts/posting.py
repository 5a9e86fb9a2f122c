"""One HTTP request, under one deadline.

It uses httpx's transport without its client, which would log the URL. A webhook's URL is its secret.
"""

import base64
import socket
import ssl
import sys
import threading
import time
from contextlib import closing, suppress
from email.utils import parsedate_to_datetime
from functools import cache
from typing import Any
from urllib import request as urls

import httpcore  # noqa: F401  httpx would import it later, outside the gate that holds forks back.
import httpx

from unhang.alerts.formats import Request
from unhang.alerts.model import Attempt, State
from unhang.system import owner
from unhang.system.futures import start_job

MAX_REPLY = 4096
_NO_THREAD = Attempt(State.WAITING, "No thread was to be had for it.")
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
    connection = _Connection()
    extensions = {"timeout": httpx.Timeout(limit).as_dict(), "trace": connection.trace}
    message = httpx.Request(method, url, headers=headers | request.headers, content=request.body, extensions=extensions)
    with closing(connection):
        try:
            return start_job(lambda: _exchange(message, limit)).result(limit)
        except TimeoutError:
            return _no_answer(limit)
        except RuntimeError:  # Python 3.12 starts no thread once the program is ending. No exit waits for a daemon.
            return _exchange(message, limit) if threading.current_thread().daemon else _NO_THREAD


class _Connection:
    """Ends a request that was left behind. httpx times each read by itself, so a reply that trickles would not."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._socket: socket.socket | None = None
        self._closed = False

    def trace(self, event: str, info: dict[str, Any]) -> None:
        if event.endswith("connect_tcp.complete"):
            with self._lock:
                self._socket = info["return_value"].get_extra_info("socket").dup()  # TLS takes the original over.
            if self._closed:  # The sender gave up while this thread looked up the name. Its next try will send.
                self.close()

    def close(self) -> None:
        with self._lock, suppress(OSError):
            self._closed = True
            if self._socket:
                with self._socket:
                    self._socket.shutdown(socket.SHUT_RDWR)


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


def _proxy_for(url: httpx.URL) -> str | None:
    bypass, look_up = urls.proxy_bypass, urls.getproxies
    if sys.platform == "darwin" and owner.is_forked:  # Asking macOS for its own settings could crash the child.
        bypass, look_up = urls.proxy_bypass_environment, urls.getproxies_environment
    proxies = {} if url.host in ("127.0.0.1", "localhost", "::1") or bypass(url.host) else look_up()
    proxy = proxies.get(url.scheme) or proxies.get("all")
    return f"http://{proxy}" if proxy and "://" not in proxy else proxy


@cache
def _tls(scheme: str) -> ssl.SSLContext:
    # Loading the certificates is slow, and plain HTTP does not use them.
    return httpx.create_ssl_context() if scheme == "https" else ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)


def _judge(response: httpx.Response) -> Attempt:
    if response.is_success:
        return Attempt(State.SENT)
    return refusal(response.status_code, response.headers.get("Retry-After", ""), _said(response))


def refusal(status: int, retry_after: str, said: str | None = None) -> Attempt:
    parts = (f"It answered {status} {httpx.codes.get_reason_phrase(status)}".strip() + ".", _REMEDIES.get(status), said)
    state = State.WAITING if status in _TRY_AGAIN else State.REJECTED
    return Attempt(state, " ".join(part for part in parts if part), _seconds(retry_after.strip()))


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


def _seconds(value: str) -> float:
    try:
        return float(value) if value.isdigit() else parsedate_to_datetime(value).timestamp() - time.time()
    except (ValueError, OverflowError):
        return 0.0
