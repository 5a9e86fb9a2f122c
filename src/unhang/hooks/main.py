"""`unhang hook HOST`: one event in, at most one answer out. Whatever goes wrong, the tool runs."""

import _thread
import json
import os
import sys
import time
from contextlib import closing, suppress

from msgspec.structs import replace

from unhang.config import Config, load_config
from unhang.core.problems import JournalError, UnhangError
from unhang.core.redaction import describe_error, one_line
from unhang.hooks import text
from unhang.hooks.events import Event, read_event
from unhang.hooks.handler import Handler
from unhang.hooks.hosts import FIRED, HOSTS, TIMEOUT, Answer, Moment, render
from unhang.hooks.processes import diagnose_command
from unhang.hooks.session import LOCK, OpenCall, Session, save_session
from unhang.journal import Document, Journal, open_journal
from unhang.system.owner import is_alive, local_pid, owner_of

LARGEST_EVENT = 32 * 1024 * 1024  # Bytes. The call of a larger one is not guarded.
LOCK_WAIT = 1.5
GIVE_UP = TIMEOUT - 2.0
KEEP_FIRED = 365 * 86400.0
MOST_DIAGNOSED = 3


def run_hook(host: str, config_file: str | None = None, location: str | None = None) -> int:
    """Returns the exit code. It is never 2, which every host takes for "deny"."""
    if host not in HOSTS:
        _complain(f'"{host}" is no host that has hooks. Use one of: {", ".join(HOSTS)}.')
        return 1
    _thread.start_new_thread(_give_up_in_time, ())
    try:
        data = sys.stdin.buffer.read(LARGEST_EVENT + 1)
        if len(data) > LARGEST_EVENT:
            raise UnhangError("The event is larger than 32 MB, the limit.")
        event = read_event(host, data)
        answer = answer_to(event, config_file, location) if event.moment else Answer()
        if reply := render(event.host, event.hook_event_name, answer):
            print(json.dumps(reply), flush=True)
    except Exception as error:
        _complain(f"{error if isinstance(error, UnhangError) else describe_error(error)} This call is not guarded.")
    return 0


def _give_up_in_time() -> None:
    time.sleep(GIVE_UP)
    _complain(f"It had no answer in {GIVE_UP:g} s. This call is not guarded.")
    os._exit(0)


def _complain(problem: str) -> None:
    with suppress(OSError):
        os.write(2, f"unhang hook: {one_line(problem, 1000)}\n".encode())


def answer_to(event: Event, config_file: str | None, location: str | None) -> Answer:
    # Hosts start us inside other people's repositories, whose config must not steer us.
    config = load_config(config_file, search_cwd=False)
    location = location or config.journal.location
    if location and location.lower() == "memory":
        raise UnhangError('A "memory" journal is gone when a hook ends. Give the journal a path or a URL.')
    with closing(open_journal(location, durable=config.journal.durable)) as journal:
        handler = Handler(event, config, journal.salt(LOCK_WAIT))
        with journal.transaction(LOCK, LOCK_WAIT) as store:
            now = journal.now()
            session, answer = handler.apply(store, now)
            if event.moment is Moment.BEFORE_TOOL or session.unknown or session.found_loops:
                _have_watched(session, config, location if location and "://" in location else journal.name)
            save_session(store, session, now)
            store.put(Document(FIRED, event.host_name, "{}", now, now + KEEP_FIRED))
        if event.moment not in (Moment.BEFORE_TOOL, Moment.AFTER_TOOL):
            return Answer()
        notes = [_explain(journal, call) for call in handler.overdue[-MOST_DIAGNOSED:]]
    return answer._replace(notes=(*answer.notes, *filter(None, notes)))


def _explain(journal: Journal, call: OpenCall) -> str | None:
    """What an overdue call is stuck on. If the host has killed it, the watcher's last look has to do."""
    diagnosis = diagnose_command(call.process)
    with suppress(JournalError), journal.transaction(LOCK, LOCK_WAIT) as store:
        if record := store.call(call.id):
            record = replace(record, diagnosis=diagnosis or record.diagnosis, revision=record.revision + 1)
            store.save(record)
            return text.overdue(record, local_pid(call.process) if call.process and call.is_seen_running else None)
    return None


def _have_watched(session: Session, config: Config, location: str) -> None:
    """No hook fires while a call hangs, so each session that is at work has a process that looks on."""
    if session.watcher and is_alive(session.watcher):
        return
    import subprocess

    settings = {"UNHANG_JOURNAL": location, "UNHANG_CONFIG": os.path.abspath(config.file) if config.file else ""}
    with suppress(OSError):
        watcher = subprocess.Popen(
            [sys.executable, "-P", "-m", "unhang.hooks.watcher", session.key],
            env=os.environ | settings,
            cwd=os.path.abspath(os.sep),
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,  # The host waits until ours is closed.
            stderr=subprocess.DEVNULL,
            start_new_session=True,
            creationflags=getattr(subprocess, "DETACHED_PROCESS", 0),
        )
        watcher.returncode = 0  # It is meant to outlive us, so Python need not warn of that.
        session.watcher = owner_of(watcher.pid)
