"""Celery and Temporal deliver a task again when its worker is killed. The payment is made once."""

import json
import signal
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

from tests.support.waiting import eventually

# What the second delivery is told, and how often the order is paid.
ORDERS = {
    "killed before the ack": ("receipt for killed before the ack", 1),
    "killed in the tool": ("unsafe_repeat", 1),
    "killed in the tool, verified": ("already_done", 1),
    "killed before the ack, with no id": ("receipt for killed before the ack, with no id", 2),
}


def payments(stack):
    return Counter((stack.folder / "payments").read_text().splitlines())


def assert_each_order_came_out_right(stack, results):
    assert len(list(stack.folder.glob("died *"))) == len(ORDERS)
    assert {order: (result, payments(stack)[order]) for order, result in zip(ORDERS, results, strict=True)} == ORDERS


def test_celery_with_late_acks(stack):
    redis = stack.serve("redis-server", "--bind", "127.0.0.1", "--port", "{}", "--save", "")
    stack.env["BROKER"] = f"redis://{redis}"
    stack.start("celery", "-A", "celery_tasks", "worker", "-c", "2", "--without-mingle", "--without-gossip")
    ran = stack.run("python", "-m", "celery_tasks", *ORDERS, "twice", "twice")
    assert ran.returncode == 0, ran.stderr
    assert_each_order_came_out_right(stack, json.loads(ran.stdout)[: len(ORDERS)])
    assert payments(stack)["twice"] == 2  # Two tasks are two calls, however alike.


def test_temporal(stack):
    stack.env["TEMPORAL_VERSION_CHECK_DISABLED"] = "1"
    offline = ["--dynamic-config-value", "frontend.enableServerVersionCheck=false"]
    address = stack.serve("temporal", "server", "start-dev", "--headless", "--ip", "127.0.0.1", "-p", "{}", *offline)
    ready = ["temporal", "operator", "namespace", "describe", "--address", address, "--namespace", "default"]
    eventually(lambda: stack.run(*ready).returncode == 0, 60)

    def check_out(number, order):
        first, second = (stack.run("python", "-m", "temporal_worker", address, f"o{number}", order) for _ in range(2))
        assert (first.returncode, second.returncode) == (-signal.SIGKILL, 0), first.stderr + second.stderr
        return second.stdout.strip()

    with ThreadPoolExecutor() as pool:
        assert_each_order_came_out_right(stack, list(pool.map(check_out, range(len(ORDERS)), ORDERS)))
