"""A payment, and the two worst moments for its worker to be killed. The file `payments` is the truth."""

import os
import signal
from pathlib import Path

import unhang

guard = unhang.Guard()
guard.check()


def charge(order):
    with open("payments", "a") as file:
        print(order, file=file)
    die_once(order, "in the tool")
    return f"receipt for {order}"


def was_charged(arguments):
    return arguments["order"] in Path("payments").read_text().splitlines()


def pay(order, call_id):
    """What a task does. The name of the order says how its first delivery ends."""
    policy = {"call_id": call_id} if "no id" not in order else {}
    policy |= {"verify": was_charged} if "verified" in order else {}
    outcome = guard.call("charge", charge, {"order": order}, budget=60, **policy)
    die_once(order, "before the ack")
    return str(outcome.value if outcome.status == "ok" else outcome.reason)


def die_once(order, moment):
    if moment in order and not os.path.exists(f"died {order}"):
        Path(f"died {order}").touch()
        os.kill(os.getpid(), signal.SIGKILL)
