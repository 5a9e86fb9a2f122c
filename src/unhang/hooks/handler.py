"""What one event does to its session: the repeat rule and a new record before a tool; settling and loops after it."""

import os
import re
from typing import Any

from msgspec.structs import replace

from unhang.agents.digests import digest_call
from unhang.agents.loop_rules import Repeats, finished, note_on
from unhang.agents.record import MOST_STEPS, Step, begin_run
from unhang.config import Config
from unhang.core.command_line import Command, commands_in
from unhang.core.command_secrets import redact_command
from unhang.core.record import LONGEST_NAME, Record
from unhang.core.redaction import REDACTED, one_line, redact_arguments, redact_text
from unhang.core.status import Effect, Reason, Status
from unhang.hooks import text
from unhang.hooks.actions import Action, action_of_tool, actions_in, digest
from unhang.hooks.events import Event
from unhang.hooks.hosts import Answer, Moment
from unhang.hooks.outside import is_reading_tool
from unhang.hooks.processes import find_host, proxied_servers
from unhang.hooks.repeats import find_blocks
from unhang.hooks.reports import Report, report_in, reports_in_prompt, reports_in_transcript
from unhang.hooks.session import OpenCall, Session, Stage, load_session, save_session
from unhang.hooks.settling import end_session, give_up_on, settle
from unhang.journal import Store
from unhang.system import processes
from unhang.system.owner import is_alive, this_machine

MOST_CALLS = 100  # Unsettled ones, in a session.
KEEP_CALLS = 6 * 3600.0  # For a late word of the host's.
MOST_AGENTS = 10
HINT_WORDS = 8
MODEL_TAKES = 0.75  # At least, with the hooks around it. A call that comes sooner after a result is of the same turn.
_WAITS_FOR_PERSON = r"(?i)ask_?user|user_?input|exit_?plan"
_POLLS = ("TaskOutput", "BashOutput", "Monitor", "wait", "wait_agent", "write_stdin", "read_background_output")


class Handler:
    """What needs no journal is worked out here, so that the journal's lock is held only for `apply`."""

    def __init__(self, event: Event, config: Config, salt: bytes) -> None:
        self._event, self._config, self._salt = event, config, salt
        self._owner = find_host()
        self._place = digest(salt, this_machine(), os.path.expanduser("~"))
        self._key = digest(salt, self._place, event.host_name, event.session_id)
        layers = [layer for _, layer in config.entries_for(event.tool_name)]
        self._policy: dict[str, Any] = {key: value for layer in reversed(layers) for key, value in layer.items()}
        secret_args = [name for layer in (*layers, config.defaults) for name in layer.get("secret_args", ())]
        redact = redact_arguments if event.command is None else redact_command
        self._args, self._secrets = redact(event.arguments, secret_args)
        self._host_id = one_line(event.tool_use_id or digest(salt, event.tool_name, event.arguments), LONGEST_NAME)
        self._is_proxied = event.moment is Moment.BEFORE_TOOL and event.is_mcp and self._proxy_guards_it()
        self._actions, self._hints = self._read_call() if event.moment is Moment.BEFORE_TOOL else ([], [])
        self._notes: list[str] = []
        self.overdue: list[OpenCall] = []  # The model is to hear what these are stuck on.

    def apply(self, store: Store, now: float) -> tuple[Session, Answer]:
        event = self._event
        self._store, self._now = store, now
        self._session = session = self._load()
        answer = Answer()
        if not event.host.reports_every_end:
            self._catch_up()
        match event.moment:
            case Moment.BEFORE_TOOL if not self._is_proxied:
                answer = self._before()
            case Moment.AFTER_TOOL:
                self._after()
            case Moment.ASKS_PERSON:
                self._mark_asked()
            case Moment.TURN_BEGAN:
                self._begin_turn()
            case Moment.TURN_ENDED:
                self._leave_awaited()
            case Moment.SESSION_ENDED:
                end_session(store, session, now, "finished")
        session.is_idle, session.is_attended = event.moment is Moment.TURN_ENDED, event.is_attended
        session.run = replace(session.run, beat=now)
        self._forget_old_calls()
        return session, answer._replace(notes=tuple(self._notes))

    def _load(self) -> Session:
        event, now = self._event, self._now
        session = load_session(self._store, self._key)
        if session and session.run.owner == self._owner and session.run.end is None:
            return session
        name = one_line(event.session_id, LONGEST_NAME)
        run = begin_run(event.host_name, name, self._key, self._owner, now)
        if session is None:
            return Session(key=self._key, host=event.host_name, place=self._place, run=run)
        if session.run.end is None and is_alive(session.run.owner) is False and event.moment is not Moment.AFTER_TOOL:
            end_session(self._store, session, now, "killed")
            save_session(self._store, session, now)
        session.run = run  # It was resumed.
        return session

    def _proxy_guards_it(self) -> bool:
        def plain(name: str) -> str:
            return re.sub(r"[\W_]+", "_", name)

        tool = plain(self._event.tool_name)
        return any(tool.startswith(plain(f"mcp_{server}_")) for server in proxied_servers(self._owner))

    def _read_call(self) -> tuple[list[Action], list[list[str]]]:
        event, settings = self._event, self._config.hooks
        if event.command is None:
            name = event.mcp_context.get("tool_name") if isinstance(event.mcp_context, dict) else None
            writes = event.is_mcp and not is_reading_tool(str(name or event.tool_name.split("__", 2)[-1]))
            if self._policy.get("effect", Effect.WRITE if writes else Effect.READ) is not Effect.WRITE:
                return [], []
            return [action_of_tool(self._salt, event.tool_name, event.arguments, self._args)], []
        commands = commands_in(event.command)
        outward = actions_in(self._salt, event.command, commands, event.directory, settings.outside, settings.inside)
        # The shell's own command line holds them all, unless the shell has given way to its last command.
        telling = [command for command, _ in outward[:1]] + commands[-1:]
        return [self._without_secrets(action) for _, action in outward], [self._hint(command) for command in telling]

    def _without_secrets(self, action: Action) -> Action:
        """A text is cut from its line, where the option before it may show that it is a secret."""
        is_hidden = self._args.get("command") == REDACTED
        return replace(action, texts={} if is_hidden else redact_arguments(action.texts, known=self._secrets)[0])

    def _hint(self, command: Command) -> list[str]:
        """Words that a shell passes on as they are. Not those that the record hides."""
        shown = str(self._args.get("command"))
        words = [word for word in command.words[1:] if re.fullmatch(r"[\w./:=@-]{1,100}", word) and word in shown]
        return [redact_text(command.program, LONGEST_NAME), *words[:HINT_WORDS]]

    # Before a tool.

    def _before(self) -> Answer:
        event, now = self._event, self._now
        record = self._new_record()
        call = self._new_call(record)
        hold = self._config.hooks.hold
        blocks = find_blocks(self._store, self._session, self._actions, now, hold) if self._actions else []
        answer, refuses_loops = Answer(), self._config.loops.action == "refuse"
        if self._policy.get("mode", self._config.defaults.get("mode")) == "observe":
            record = replace(record, would_refuse=Reason.UNSAFE_REPEAT) if blocks else record
        elif blocks:
            block = min(blocks, key=lambda each: (each.is_done, not each.pid))
            answer = Answer(text.refusal(block, now), event.host.can_ask and event.is_attended and not block.is_done)
            record = replace(record, repeat_of=block.earlier.id)
            call.asked, call.replaces = True, [each.earlier.id for each in blocks]
            if not answer.ask:
                reason = Reason.ALREADY_DONE if block.is_done else Reason.UNSAFE_REPEAT
                self._look_for_loop(call, Report(Status.REFUSED, reason))
                return self._refuse(record, reason, answer)
            self._notes.append(answer.refusal or "")  # The reason itself goes to the person.
        elif refuses_loops and call.digest and (loop := self._repeats(call.agent).continued_by(call.digest, now)):
            return self._refuse(record, Reason.LOOP, Answer(f"unhang: this was not run. {note_on(loop)}"))
        self._store.save(record)
        self._session.calls.append(call)
        self._session.last_call_at = now
        return answer

    def _refuse(self, record: Record, reason: Reason, answer: Answer) -> Answer:
        refused = replace(record, status=Status.REFUSED, reason=reason, error=answer.refusal, open=False, elapsed=0.0)
        self._store.save(refused)
        notes, self._notes = self._notes, []
        return Answer(" ".join([answer.refusal or "", *notes]))

    def _new_record(self) -> Record:
        run, tool = self._session.run, one_line(self._event.tool_name, LONGEST_NAME)
        effects = [(action.target, action.content) for action in self._actions]
        return Record(
            id=os.urandom(8).hex(),
            tool=tool,
            status=Status.RUNNING,
            started=self._now,
            owner=run.owner,
            effect=Effect.WRITE if self._actions else Effect.READ if is_reading_tool(tool) else Effect.IDEMPOTENT,
            args=self._args,
            agent=run.agent,
            run=run.run,
            step=run.steps[-1].name if run.steps else None,
            open=True,
            identity=digest(self._salt, effects) if effects else "",
            run_key=run.run_key,
        )

    def _new_call(self, record: Record) -> OpenCall:
        event, session = self._event, self._session
        agent = one_line(event.agent_id or "", LONGEST_NAME)
        repeats = self._repeats(agent)
        if self._now - session.run.beat >= MODEL_TAKES:
            session.turn_began = repeats.results
        polls = self._policy.get("polls", event.tool_name in _POLLS)
        if polls:
            repeats.polled()
        can_loop = not polls and self._config.loops.action != "off"
        return OpenCall(
            id=record.id,
            host_id=self._host_id,
            tool=record.tool,
            started=self._now,
            actions=self._actions,
            asked=not event.is_mcp and bool(re.search(_WAITS_FOR_PERSON, event.tool_name[:LONGEST_NAME])),
            hints=self._hints,
            since=processes.clock(),
            agent=agent,
            digest=digest_call(event.tool_name, event.arguments) if can_loop else None,
            known=repeats.results,
            turn_began=session.turn_began,
        )

    def _mark_asked(self) -> None:
        """The event may not say which call it is about."""
        for call in reversed(self._session.calls):
            if call.stage is Stage.AWAITED and call.process is None and self._event.tool_name in ("", call.tool):
                call.asked = True
                return

    # After a tool.

    def _after(self) -> None:
        calls = [call for call in self._session.calls if call.host_id == self._host_id]
        # With no id to go by, an equal call that came earlier may have been denied.
        call = next((call for call in reversed(calls) if call.stage is Stage.AWAITED), calls[-1] if calls else None)
        if call is None:
            return
        report = self._settle(call, report_in(self._event), self._event.command)
        if call.actions and call.hints and report.status is Status.OK and not self._event.host.reports_every_end:
            call.stage, call.digest = Stage.UNCHECKED, None
            self._session.calls.append(call)

    def _settle(self, call: OpenCall, report: Report, line: str | None = None) -> Report:
        was_awaited = call.stage in (Stage.AWAITED, Stage.UNCHECKED)
        report = settle(self._store, self._session, call, report._replace(secrets=self._secrets), self._now, line)
        if report.status is Status.UNKNOWN and was_awaited:
            self.overdue.append(call)
        elif report.status in (Status.OK, Status.FAILED) and was_awaited:
            self._look_for_loop(call, report)
        return report

    def _catch_up(self) -> None:
        """With what the host told its model, but not us."""
        waiting = [call for call in self._session.calls if call.stage in (Stage.AWAITED, Stage.UNCHECKED)]
        waiting = [call for call in waiting if call.host_id != self._host_id]
        reports = reports_in_transcript(self._event.transcript_path, {call.host_id for call in waiting})
        for call in waiting:
            report = reports.get(call.host_id)
            if call.stage is Stage.UNCHECKED and report and not report.exit_code:
                self._session.calls.remove(call)
            elif report:
                self._settle(call, report)

    def _look_for_loop(self, call: OpenCall, report: Report) -> None:
        if call.digest:
            repeats = self._repeats(call.agent)
            seen = finished(call.tool, call.digest, report.output, report.status is not Status.OK, self._now)
            if loop := repeats.add(seen, call.known, call.turn_began):
                self._notes.append(f"unhang: {note_on(loop)}")
                if repeats.take_alert(self._now):
                    self._session.found_loops.append(loop)

    def _repeats(self, agent: str) -> Repeats:
        loops = self._session.loops
        loops[agent] = loops.pop(agent, Repeats())
        if len(loops) > MOST_AGENTS:
            del loops[next(iter(loops))]
        return loops[agent]

    # Turns.

    def _begin_turn(self) -> None:
        session = self._session
        if reports := reports_in_prompt(self._event.prompt or ""):
            for call in [call for call in session.calls if call.host_id in reports]:
                self._settle(call, reports[call.host_id])
            return
        self._leave_awaited(Reason.CANCELLED)  # A turn that the person interrupts has no end.
        count = session.run.step_count + 1
        steps = (*session.run.steps[1 - MOST_STEPS :], Step(f"turn {count}", self._now))
        session.run = replace(session.run, steps=steps, step_count=count)
        session.loops.pop("", None)  # The person may well ask for the same again.

    def _leave_awaited(self, cut_off: Reason | None = None) -> None:
        for call in [call for call in self._session.calls if call.stage is Stage.AWAITED and not call.agent]:
            give_up_on(self._store, self._session, call, self._now, cut_off)

    def _forget_old_calls(self) -> None:
        session, oldest = self._session, self._now - max(self._config.hooks.hold, KEEP_CALLS)
        for call in session.calls[:-MOST_CALLS]:
            if call.stage in (Stage.AWAITED, Stage.BACKGROUND):
                give_up_on(self._store, session, call, self._now)
        session.calls = [
            call
            for call in session.calls[-MOST_CALLS:]
            if call.started > oldest or call.stage in (Stage.AWAITED, Stage.BACKGROUND) or call.is_seen_running
        ]
        del session.unknown[:-MOST_CALLS], session.found_loops[:-MOST_AGENTS]
