"""Incidents, as the journal keeps them, so that every watcher knows what the others have seen.

An incident holds its own alerts, each with a `once` name. Any watcher may send them at any time, and they arrive once:
a watcher that dies between noting an incident and sending its alert loses nothing.
"""

import msgspec
from msgspec import Struct

from unhang.alerts import Alert
from unhang.journal import Document, Store
from unhang.watch.suspects import Kind

KEEP = 14 * 86400.0
MOST_INCIDENTS = 10_000
LOCK = _KIND = "watch.incident"


class Incident(Struct, frozen=True, kw_only=True):
    """The latest one of a process. It must load for ever: give a new field a default."""

    id: str
    owner: str
    kind: Kind
    subject: str  # "Agent support-bot"
    agents: tuple[str, ...]
    overdue_call: str | None  # The id of one, if it had any.
    last_active: float
    last_promise: float
    changed: float
    alerts: tuple[Alert, ...]
    over: bool = False
    in_digest: bool = False


def load_incidents(store: Store) -> dict[str, Incident]:
    """By owner."""
    documents = store.documents(_KIND, limit=MOST_INCIDENTS)
    return {document.key: incident for document in documents if (incident := document.read(Incident))}


def save_incident(store: Store, incident: Incident) -> None:
    body = msgspec.json.encode(incident).decode()
    store.put(Document(_KIND, incident.owner, body, incident.changed, incident.changed + KEEP))
