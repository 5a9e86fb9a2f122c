"""Ids for calls. They must be unique, not secret, so they can do without a system call each."""

import os
from random import Random

_random = Random()  # Our own, so that a program's `random.seed()` cannot make two processes agree.


def new_id() -> str:
    return _random.getrandbits(64).to_bytes(8).hex()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_random.seed)
