"""Sends through Apprise, in a child process.

Its plugins have no overall deadline and log URLs that hold tokens. A child can be killed, and its log goes nowhere.
"""

import subprocess
import sys
from importlib.util import find_spec

import msgspec

from unhang.alerts.formats import inert
from unhang.alerts.model import Alert, Attempt, State
from unhang.alerts.posting import refusal
from unhang.config import ChannelSettings
from unhang.core.problems import missing_extra

_PROGRAM = """
import faulthandler, json, sys
job = json.load(sys.stdin.buffer)
faulthandler.dump_traceback_later(job["limit"], exit=True)  # Our parent may not live to end us.
sys.path[:] = job["path"]
import apprise, requests

# Apprise says only that it failed. The service's last answer says whether to try again, and when.
answer, send = None, requests.Session.send
def send_and_note(*args, **options):
    global answer
    answer = None
    answer = send(*args, **options)
    return answer
requests.Session.send = send_and_note

apprise.NotifyBase.overflow_mode = apprise.OverflowMode.TRUNCATE  # The default, which the URL may change.
services = apprise.Apprise()
if not services.add(job["url"]):
    sys.exit(3)
if not services.notify(job["body"], job["title"], job["type"], apprise.NotifyFormat.TEXT):
    if answer is None or answer.status_code < 300:
        sys.exit(1)
    print(json.dumps([answer.status_code, answer.headers.get("Retry-After", "")]))
    sys.exit(4)
"""
_REFUSED = 4
_ENDINGS = {
    0: Attempt(State.SENT),
    3: Attempt(State.REJECTED, "Apprise does not understand its url. Check it against Apprise's list of services."),
}
_NOT_SENT = Attempt(State.WAITING, "Apprise could not deliver it. To see why, run: apprise -vv -b test URL")


def send(channel: ChannelSettings, alert: Alert, limit: float) -> Attempt:
    if find_spec("apprise") is None:
        return Attempt(State.REJECTED, str(missing_extra("This channel", "apprise")))
    job = {
        "url": channel.url.replace("{token}", channel.token or ""),
        "title": inert(alert.title),
        "body": inert(alert.message or alert.title),
        "type": "failure" if alert.priority >= 8 else "info",
        "limit": limit,
        "path": sys.path,
    }
    try:
        # -P: the working directory may be someone else's repository.
        child = subprocess.run(
            [sys.executable, "-P", "-c", _PROGRAM], input=msgspec.json.encode(job), capture_output=True, timeout=limit
        )
    except subprocess.TimeoutExpired:
        return Attempt(State.WAITING, f"Apprise gave no answer in {limit:.3g} s.")
    if child.returncode == _REFUSED:
        return refusal(*msgspec.json.decode(child.stdout.splitlines()[-1], type=tuple[int, str]))
    return _ENDINGS.get(child.returncode, _NOT_SENT)
