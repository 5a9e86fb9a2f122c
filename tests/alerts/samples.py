"""Records, alerts and channels for the tests here and for the programs that they start."""

import os

from unhang.alerts import Alert, Alerter
from unhang.config import ChannelSettings, load_config
from unhang.core.record import Record
from unhang.core.status import Reason, Status
from unhang.journal import open_journal
from unhang.system.clock import Clock
from unhang.system.owner import this_process


def timed_out(tool="db_query", **fields):
    fields = {"reason": Reason.DEADLINE, "budget": 5.0, **fields}
    return Record(id=os.urandom(6).hex(), tool=tool, status=Status.UNKNOWN, started=0, owner=this_process(), **fields)


def note(title="Look", message="Something happened.", **fields):
    return Alert("test", title, message, **fields)


def notifly(receiver):
    return ChannelSettings("notifly", receiver.url, receiver.token)


def alerter_from_environment():
    config = load_config({})
    return Alerter(open_journal(config.journal.location), config.alerts, Clock())
