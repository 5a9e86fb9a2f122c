"""Makes calls of each kind under gevent or eventlet, and prints what came of them. Usage: LIBRARY WHEN"""

import json
import sys


def patch():
    if sys.argv[1] == "gevent":
        from gevent import monkey

        monkey.patch_all()
    else:
        import eventlet

        eventlet.monkey_patch()


def time_out():
    raise TimeoutError


def main(when):
    if when == "first":
        patch()
    import socket
    import threading
    import time

    import unhang
    from unhang.system import workers

    workers.IDLE_SECONDS = 1  # So that threads from before the patch come to their end.
    guard = unhang.Guard()
    if when == "after calls":
        guard.call("early", threading.Event().wait, budget=0.3, effect="read")
        guard.shell("true")
    if when != "first":
        patch()

    silent, outcomes = socket.create_server(("127.0.0.1", 0)), {}

    def hang():
        socket.create_connection(silent.getsockname()).recv(1)

    def make(name, call, *args, **policy):
        outcome = call(*args, **policy)
        summary = outcome.diagnosis and outcome.diagnosis.summary
        outcomes[name] = [outcome.status, str(outcome.value or outcome.reason), summary or repr(outcome.error)]

    with guard.agent("bot"):
        make("ok", guard.call, "ok", lambda: 7)
    make("command", guard.shell, "cat; echo there", input="hi ")
    make("process", guard.call, "process", lambda: 7, isolation="process")
    together = [
        ("socket", guard.call, "socket", hang),
        ("sleep", guard.call, "sleep", lambda: time.sleep(60)),
        ("hung command", guard.shell, "sleep 60"),
    ]
    callers = [threading.Thread(target=make, args=each, kwargs={"budget": 2}) for each in together]
    for caller in callers:
        caller.start()
    for caller in callers:
        caller.join()
    for _ in range(3):
        guard.call("look", time_out, effect="read")
    for _ in range(2):
        make("repeat", guard.call, "pay", time_out, verify=lambda _: time.sleep(0.01) or True, budget=20)
    guard.engine.flush(60)
    print(json.dumps({"port": silent.getsockname()[1], **outcomes}))


main(sys.argv[2])
