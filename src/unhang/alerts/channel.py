"""A place that alerts go to."""

import logging
import re
from base64 import b64encode
from urllib.parse import unquote, urlsplit

from unhang.alerts.model import Attempt, Entry, State
from unhang.alerts.state import key_of
from unhang.config import ChannelSettings
from unhang.core.redaction import describe_error, one_line
from unhang.system.forks import ForkGate

ATTEMPT_LIMIT = 10.0  # Seconds for one try at a channel.
MAX_DETAIL = 400
SHORTEST_SECRET = 4

_importing = ForkGate()
log = logging.getLogger("unhang")


class Channel:
    def __init__(self, settings: ChannelSettings) -> None:
        self.settings, self._last = settings, State.SENT
        self.key = key_of(settings.type, settings.url, settings.token or "")
        scheme, _, rest = settings.url.partition("://")
        if settings.type == "apprise":  # In its URLs even the host is often a token.
            self.label = f"apprise {scheme}" if rest and scheme.isalnum() else "apprise"
        else:
            self.label = f"{settings.type} at {urlsplit(settings.url).netloc.rpartition('@')[2]}"

    def deliver(self, entry: Entry, limit: float | None = None) -> Attempt:
        """One try, which ends within `limit` seconds and never raises."""
        try:
            attempt = self._try(entry, min(limit or ATTEMPT_LIMIT, ATTEMPT_LIMIT))
        except Exception as error:
            attempt = Attempt(State.WAITING, describe_error(error, self._secrets()))
        detail = attempt.detail and one_line(attempt.detail, MAX_DETAIL, self._secrets())
        return Attempt(attempt.state, detail, attempt.retry_after)

    def log_if_news(self, attempt: Attempt) -> None:
        """One line when it starts to fail, not one for each try."""
        last, self._last = self._last, attempt.state
        if attempt.state is State.REJECTED and last is not State.REJECTED:
            fields = {"event": "alert_rejected", "channel": self.label}
            log.error("An alert was rejected by %s, and is not retried. %s", self.label, attempt.detail, extra=fields)
        elif attempt.state is State.WAITING and last is not State.WAITING:
            fields = {"event": "alert_delayed", "channel": self.label}
            log.warning("An alert to %s is delayed, and will be retried. %s", self.label, attempt.detail, extra=fields)

    def _try(self, entry: Entry, limit: float) -> Attempt:
        with _importing:
            from unhang.alerts import apprise_sender, formats, posting

        if self.settings.token_env and not self.settings.token:
            return Attempt(State.REJECTED, f"The variable {self.settings.token_env} is not set. Put the token in it.")
        if self.settings.type == "apprise":
            return apprise_sender.send(self.settings, entry.alert, limit)
        try:
            request = formats.REQUESTS[self.settings.type](self.settings, entry)
        except formats.BadChannel as problem:
            return Attempt(State.REJECTED, str(problem))
        return posting.post(request, limit)

    def _secrets(self) -> list[str]:
        """A server's error page may quote any part of what it was sent."""
        parts = urlsplit(self.settings.url) if self.settings.type != "apprise" else urlsplit("")
        login = unquote(f"{parts.username}:{parts.password or ''}") if parts.username else ""
        pieces = [
            *re.split("[/&=]", f"{parts.path}&{parts.query}"),
            parts.password or "",
            b64encode(login.encode()).decode(),
        ]
        long_pieces = [form for piece in pieces if len(piece) >= SHORTEST_SECRET for form in (piece, unquote(piece))]
        return [self.settings.url, self.settings.token or "", *long_pieces]
