"""A site whose guard is made as it is imported: with --preload, that is before gunicorn forks and patches."""

import socket

import unhang

guard = unhang.Guard()
guard.check()


def pay(port, order):
    socket.create_connection(("127.0.0.1", port)).recv(1)


def application(environ, start_response):
    _, port, order = environ["PATH_INFO"].split("/")
    if order == "none":
        outcome = guard.call("count", int)
    else:
        outcome = guard.call("pay", pay, {"port": int(port), "order": order}, budget=2, grace=0)
    start_response("200 OK", [])
    return [f"{outcome.status} {outcome.reason}".encode()]
