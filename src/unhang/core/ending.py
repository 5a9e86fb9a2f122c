"""How a tool stopped running."""

from typing import Any

from msgspec import Struct

from unhang.core.status import Reason, Status


class Ending(Struct, frozen=True):
    """What a `Work` returns. It may also just raise: the guard then works the ending out from the error.

    `refused` says that the work provably never began. After the tool was told to stop, the guard believes only `ok`.
    """

    status: Status
    value: Any = None
    reason: Reason | None = None
    error: BaseException | None = None  # Reaches the caller unchanged.
    detail: str | None = None  # A sentence for the model, the journal and the alert. The guard redacts it.
    text: object = None  # Stands for the value in the journal and in loop detection, if the value itself will not do.
    control_flow: bool = False  # `error` steers the program and is no failure: it is always raised, never retried.
    never_began: bool = False  # For `failed`: provably nothing was done, so even a write may be retried.
    interim: bool = False  # A reply that is not the tool's result yet, such as a question. Loop detection skips it.


class FrameworkReply(Struct, frozen=True):
    """The value of an adapter's `Ending`, which only that adapter can read. The `text` is what the tool said."""

    reply: Any
