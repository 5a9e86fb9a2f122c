"""A mail server takes a mail, and is slow to say so. The caller gives up after 1 s, and then asks again."""

import logging
import time
from concurrent.futures import ThreadPoolExecutor

import unhang

logging.disable()
mails = []


def send_mail(to):
    mails.append(to)
    time.sleep(3)
    return "sent"


def with_a_timeout(seconds):
    try:
        return ThreadPoolExecutor().submit(send_mail, "ada@example.com").result(seconds)
    except TimeoutError:
        return "TimeoutError"


def with_unhang(seconds):
    outcome = guard.call("send_mail", send_mail, {"to": "ada@example.com"}, budget=seconds)
    return f"{outcome.value} (the first try's result)" if outcome.late else outcome.status


guard = unhang.Guard(journal="memory")
for label, ask in (("with a timeout", with_a_timeout), ("with unhang", with_unhang)):
    mails.clear()
    print(f"{label:15} first try: {ask(1):13} second try: {ask(30):30} mails sent: {len(mails)}")
