"""The request that each type of channel takes.

`inert` cannot keep an app from linking a bare domain name.
"""

import base64
import hmac
import re
import time
from collections.abc import Callable
from functools import partial
from typing import NamedTuple
from urllib.parse import urlsplit

import msgspec

from unhang.alerts.model import Entry
from unhang.config import ChannelSettings
from unhang.core.redaction import CUT

# ntfy takes a message of 4,095 bytes in a JSON body of 8,192, and JSON may double each character.
NTFY_MESSAGE_BYTES, NTFY_TITLE_BYTES = 3700, 250
NTFY_PRIORITIES = (1, 2, 2, 2, 3, 3, 3, 4, 4, 5, 5)  # For ours, from 0 to 10.
SLACK_HEADER, SLACK_SECTION = 150, 3000


class BadChannel(Exception):
    """The channel's settings can never work."""


class Request(NamedTuple):
    url: str
    headers: dict[str, str]
    body: bytes


def inert(text: str) -> str:
    """Text that an app will not turn into a link, a mention or a heading."""
    text = re.sub(r"(?i)\b(www)\.", r"\1[.]", text.replace("://", "[:]//").replace("](", "] ("))
    # A zero-width space breaks @channel, <@U1>, <!here> and a leading #, and leaves an address such as a@b.c alone.
    text = re.sub(r"(?<![A-Za-z0-9])@|@(?=everyone|here\b|channel\b)|<(?=[!#])", "\\g<0>\u200b", text)
    return re.sub(r"(?m)^(?= *#)", "\u200b", text)


def _push(header: str, channel: ChannelSettings, entry: Entry) -> Request:
    parts, alert = urlsplit(channel.url), entry.alert
    url = parts._replace(path=parts.path.rstrip("/").removesuffix("/message") + "/message").geturl()
    message = alert.message or alert.title  # Gotify refuses an empty one.
    body = {"title": inert(alert.title), "message": inert(message), "priority": alert.priority}
    return Request(url, {header: channel.token or ""}, msgspec.json.encode(body))


def _ntfy(channel: ChannelSettings, entry: Entry) -> Request:
    """As JSON to the server's root, so that no text of a tool's goes into a header."""
    parts, alert = urlsplit(channel.url), entry.alert
    root, _, topic = parts.path.rstrip("/").rpartition("/")
    if not topic:
        raise BadChannel("Its url names no topic. End it with one, as in /my-alerts.")
    body = {
        "topic": topic,
        "title": _within_bytes(inert(alert.title), NTFY_TITLE_BYTES),
        "message": _within_bytes(inert(alert.message), NTFY_MESSAGE_BYTES),
        "priority": NTFY_PRIORITIES[alert.priority],
    }
    headers = {"Authorization": f"Bearer {channel.token}"} if channel.token else {}
    return Request(parts._replace(path=root + "/").geturl(), headers, msgspec.json.encode(body))


def _within_bytes(text: str, limit: int) -> str:
    raw = text.encode()
    return text if len(raw) <= limit else raw[: limit - len(CUT.encode())].decode(errors="ignore") + CUT


def _slack(channel: ChannelSettings, entry: Entry) -> Request:
    title, message = _for_slack(entry.alert.title, SLACK_HEADER), _for_slack(entry.alert.message, SLACK_SECTION)
    blocks = [
        {"type": kind, "text": {"type": "plain_text", "text": words, "emoji": False}}
        for kind, words in (("header", title), ("section", message))
        if words
    ]
    body = {"text": title, "blocks": blocks, "mrkdwn": False, "unfurl_links": False, "unfurl_media": False}
    return Request(channel.url, {}, msgspec.json.encode(body))


def _for_slack(text: str, limit: int) -> str:
    text = inert(text).replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
    return text if len(text) <= limit else re.sub(r"&\w*$", "", text[: limit - 1]) + CUT


def _webhook(channel: ChannelSettings, entry: Entry) -> Request:
    """Signed as the Standard Webhooks specification says, so that its libraries can check it."""
    body, moment = msgspec.json.encode(entry.content()), str(int(time.time()))
    headers = {"webhook-id": entry.id, "webhook-timestamp": moment}
    if channel.token:
        signature = hmac.digest(_signing_key(channel.token), f"{entry.id}.{moment}.".encode() + body, "sha256")
        headers["webhook-signature"] = f"v1,{base64.b64encode(signature).decode()}"
    return Request(channel.url, headers, body)


def _signing_key(token: str) -> bytes:
    if not token.startswith("whsec_"):
        return token.encode()
    try:
        return base64.b64decode(token.removeprefix("whsec_") + "==")
    except ValueError:
        raise BadChannel("Its token starts with whsec_, and the rest is not base64. Paste it again.") from None


REQUESTS: dict[str, Callable[[ChannelSettings, Entry], Request]] = {
    "notifly": partial(_push, "X-Notifly-Key"),
    "gotify": partial(_push, "X-Gotify-Key"),
    "ntfy": _ntfy,
    "slack": _slack,
    "webhook": _webhook,
}
