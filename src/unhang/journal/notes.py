"""What the journal keeps beside a call's record, which only its owner may change."""

import msgspec
from msgspec import Struct

from unhang.core.record import Resolution
from unhang.journal.base import Document, Store

_DELIVERY, _ANSWER = "call_id", "resolution"
_KEEP_ANSWER = 366 * 86400.0  # Longer than any `hold`.


class Delivery(Struct, frozen=True):
    """What became of a `call_id`."""

    call: str  # The id of the latest call that ran for it, or whose outcome it was given.
    arguments: str  # Their hash.
    before: tuple[str, ...] = ()  # Earlier tries with its idempotency key that were still open, and may yet end `ok`.


def find_delivery(store: Store, call_key: str) -> Delivery | None:
    document = store.get(_DELIVERY, call_key)
    return document.read(Delivery) if document else None


def put_delivery(store: Store, call_key: str, delivery: Delivery, now: float, keep: float) -> None:
    store.put(Document(_DELIVERY, call_key, msgspec.json.encode(delivery).decode(), now, now + keep))


def put_resolution(store: Store, call_id: str, resolution: Resolution, now: float) -> None:
    store.set_resolution(call_id, resolution)
    store.put(Document(_ANSWER, call_id, "{}", now, now + _KEEP_ANSWER))


def resolved_at(store: Store, call_id: str) -> float | None:
    document = store.get(_ANSWER, call_id)
    return document.updated if document else None
