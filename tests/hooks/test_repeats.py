import json
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.waiting import eventually
from unhang.hooks.hosts import Moment
from unhang.journal.review import resolve

PUSH = "git push origin main"
POST = "curl -m 5 -X POST http://api.test/pay"


def only(*names):
    return pytest.mark.parametrize("host", names, indirect=True)


def hang(host, command=PUSH):
    assert host.before(command) is None
    return host.time_out()


def test_a_push_that_timed_out_blocks_its_repeat_and_nothing_else(host):
    hang(host)
    refusal = host.before(f"timeout 300 {PUSH} 2>&1 | tail", description="Once more", timeout=300_000)
    first = host.records()[0]
    assert "may have been carried out" in refusal
    assert f"unhang resolve {first.id} --not-done" in refusal
    assert (first.status, first.unresolved, host.records()[1].repeat_of) == ("unknown", True, first.id)
    assert (host.before("git ls-remote origin"), host.before("git push origin other")) == (None, None)


def test_a_build_that_timed_out_may_be_run_again(host):
    for _ in range(3):
        assert hang(host, "make -j8 test") is None
    assert not any(record.unresolved for record in host.records())


@pytest.mark.parametrize("code", [0, 1])
def test_a_push_that_was_seen_to_end_may_be_made_again(host, code):
    for _ in range(2):
        assert host.before(PUSH) is None
        host.after("the test said: timed out", code)
    status = "failed" if code and host.name != "codex" else "ok"
    assert [(record.status, record.open) for record in host.records()] == [(status, False)] * 2


@pytest.mark.parametrize(("line", "code"), [(POST, 28), (f"{POST} 2>&1 | tail", 0)])
def test_a_command_that_gave_up_by_itself_blocks_its_repeat(host, line, code):
    host.before(line)
    assert "may have been carried out" in host.after("curl: (28) Operation timed out", code)
    assert "gave up waiting" in host.before(POST)


@only("claude-code", "gemini-cli")
@pytest.mark.parametrize(
    ("line", "blocks"),
    [
        (f"reply=$({POST})", True),
        (f'reply="$({POST})" && echo $reply', True),
        (f"set -e; {POST}; echo sent", True),
        (f"set -o pipefail; {POST} | tail", True),
        (f"{POST} || exit $?", True),
        (f"./check $({POST})", False),
        (f"set -x; {POST}; ./check", False),
    ],
)
def test_an_exit_code_that_the_shell_passes_on_is_that_of_the_request(host, line, blocks):
    host.before(line)
    host.after("", 28)
    assert bool(host.before(POST)) == blocks


@pytest.mark.parametrize(
    ("config", "line"),
    [
        ("", "gh pr comment 5 --token 'correct horse' -b 'Looks good'"),
        ('[defaults]\nsecret_args = ["command"]', "curl -d 'correct horse' http://api.test"),
    ],
)
def test_what_the_record_hides_is_not_kept_for_the_repeat_rule(host, config, line):
    host.configure(config)
    hang(host, line)
    assert "may have been carried out" in host.before(line)
    assert not any(b"horse" in file.read_bytes() for file in host.directory.glob("journal.db*"))


def test_a_request_that_was_never_sent_blocks_nothing(host):
    host.before(POST)
    host.after("curl: (7) Failed to connect", 7)
    assert host.before(POST) is None


def test_the_block_ends_after_ten_minutes(host):
    hang(host)
    assert host.before(PUSH)
    host.clock.advance(500)
    assert host.before(PUSH)
    host.clock.advance(101)
    assert host.before(PUSH) is None


@pytest.mark.parametrize("done", [False, True])
def test_the_block_ends_when_it_is_resolved(host, done):
    hang(host)
    assert host.before(PUSH)
    resolve(host.journal, host.records()[0].id, done=done)
    if done:
        assert "was carried out" in host.before(PUSH)
    assert host.before(PUSH) is None


@only("claude-code", "codex")
def test_the_block_ends_when_the_first_is_seen_to_finish(host):
    hang(host)
    first = host.call
    assert host.before(PUSH)
    if host.name == "codex":
        host.after("done", call=first)
    else:
        fields = f"<tool-use-id>{first['tool_use_id']}</tool-use-id><status>completed</status>"
        host.send(Moment.TURN_BEGAN, prompt=f"<task-notification>{fields}</task-notification>")
    assert (host.records()[0].status, host.records()[0].late) == ("ok", True)
    assert host.before(PUSH) is None


def test_a_new_session_is_held_back_too(host):
    hang(host)
    host.send(Moment.SESSION_ENDED)
    host.session = "session-2"
    assert host.before(PUSH)


@only("claude-code", "codex")
def test_a_copy_that_still_runs_is_named_and_blocks_for_as_long_as_it_does(host):
    line = "sleep 600; ./deploy.sh"
    host.before(line)
    process = host.run(line)
    host.time_out()
    host.clock.advance(700)
    assert f"still running (pid {process.pid}" in host.before("./deploy.sh")
    with pytest.raises(ValueError, match="running"):
        resolve(host.journal, host.records()[0].id, done=False)
    host.stop(process)
    host.watch(after=1)
    resolve(host.journal, host.records()[0].id, done=False)
    assert host.before("./deploy.sh") is None


def test_a_call_that_the_person_denied_is_no_earlier_copy(host):
    host.before(PUSH)
    host.send(Moment.ASKS_PERSON)
    assert host.before(PUSH) is None
    host.after()
    host.send(Moment.TURN_ENDED)
    assert [record.status for record in host.records()] == ["failed", "ok"]


@only("claude-code")
def test_the_person_is_asked_where_there_is_one_and_a_yes_ends_the_block(host):
    hang(host)
    host.common = {"permission_mode": "bypassPermissions"}
    assert (host.before(PUSH), host.reply["permissionDecision"])[1] == "deny"
    host.common = {}
    for _ in range(2):  # The first time, the answer is no.
        assert (host.before(PUSH), host.reply["permissionDecision"])[1] == "ask"
    host.after()
    assert host.before(PUSH) is None


@only("codex")
@pytest.mark.parametrize(
    ("tool", "told", "blocks"),
    [
        (None, "Wall time: 5 seconds\nProcess exited with code 28\nOutput:\n", True),
        (None, "Wall time: 5 seconds\nProcess exited with code 0\nOutput:\nProcess exited with code 28", False),
        ("mcp__crm__create", "Wall time: 3 seconds\nOutput:\ntool call error: timed out awaiting tools/call", True),
        ("mcp__crm__create", "Wall time: 0 seconds\nOutput:\nno such customer", False),
    ],
)
def test_what_codex_tells_only_its_model_is_read_from_the_transcript(host, tool, told, blocks):
    transcript = host.directory / "rollout.jsonl"
    host.common = {"transcript_path": str(transcript)}
    host.before(POST, tool=tool)
    if not tool:
        host.after()
    item = {"type": "function_call_output", "call_id": host.call["tool_use_id"], "output": told}
    transcript.write_text(f"function_call_output, cut short\n{json.dumps({'payload': item})}\n")
    assert bool(host.before(POST, tool=tool)) is blocks


def mcp_fails(host, error):
    if host.name == "claude-code":
        host.send("PostToolUseFailure", **host.call, error=error)
    elif host.name == "gemini-cli":
        host.send(Moment.AFTER_TOOL, **host.call, tool_response={"error": {"message": error}})


def test_an_mcp_write_that_timed_out_blocks_its_repeat_even_reworded_and_a_read_does_not(host):
    for tool in "mcp__crm__send_note", "mcp__crm__get_note":
        assert host.before(tool=tool, to="ann", text="Your order has been shipped") is None
        mcp_fails(host, "MCP error -32001: Request timed out")
    assert host.before(tool="mcp__crm__send_note", to="ann", text="Your order was shipped", wait_for_previous=True)
    assert host.before(tool="mcp__crm__send_note", to="bob", text="Your order has been shipped") is None
    assert host.before(tool="mcp__crm__get_note", to="ann", text="Your order has been shipped") is None


def test_the_config_overrules_a_tools_name(host):
    host.configure('[tools."mcp__db__query"]\neffect = "write"\n[tools."mcp__web__*"]\neffect = "read"')
    for tool, blocks in ("mcp__db__query", True), ("mcp__web__click", False):
        host.before(tool=tool)
        mcp_fails(host, "timed out")
        assert bool(host.before(tool=tool)) is blocks


def test_a_call_that_the_proxy_guards_is_left_to_it(host):
    line = f"exec {sys.executable} -m unhang proxy --name my-crm -- sleep 600"
    proxy = host.run(line, stdin=-1, stdout=-3)
    eventually(lambda: b"\0proxy\0" in open(f"/proc/{proxy.pid}/cmdline", "rb").read())  # noqa: SIM115
    for tool in "mcp__my_crm__send", "mcp__other__send":
        host.before(tool=tool)
        host.after()
    assert [record.tool for record in host.records()] == ["mcp__other__send"]


def test_no_secret_reaches_the_journal_or_the_model(host):
    line = f"""{POST} -H 'Authorization: Bearer hunter2hunter2' -d '{{"password": "swordfish99"}}'"""
    said = f"{hang(host, line)} {host.before(line)}"
    stored = b"".join(path.read_bytes() for path in host.directory.glob("journal.db*")).decode("latin-1")
    assert "api.test" in said and "api.test" in stored
    assert not any(secret in said + stored for secret in ("hunter2", "swordfish"))


@only("claude-code")
@pytest.mark.parametrize(
    "line",
    [
        "echo swordfish | gh secret set NAME",
        "printf '%s' 'a swordfish' | base64 | gh secret set NAME -R $(cat repo)",
        'echo "swordfish\\$1" | gh secret set NAME',
        "V='a swordfish'; echo -n \"$V\" | gh secret set NAME",
        "gh secret set NAME <<< 'a swordfish'",
        "cat <<EOF | fly secrets import\nA=1\nB=swordfish\nEOF",
        f"echo {'swordfish' * 3000} | gh secret set NAME",
        "gh secret set NAME --body swordfish",
        "kubectl create secret generic app --from-literal=db=swordfish",
        "echo 'a swordfish' | docker login -u ann --password-stdin",
        "echo swordfish | sudo -S systemctl restart app",
        "printf 'swordfish\\n' | vercel env add DB production",
    ],
    ids=lambda value: value[:60],
)
def test_a_secret_that_a_line_hands_to_a_command_reaches_neither_the_journal_nor_the_model(host, line):
    host.before(line)
    host.after(f"+ {line}")
    said = hang(host, line)
    notice = f'<tool-use-id>{host.call["tool_use_id"]}</tool-use-id><summary>Command "{line}" was killed</summary>'
    host.send(Moment.TURN_BEGAN, prompt=f"<task-notification>{notice}")
    assert "swordfish" not in str(said)
    assert not any(b"swordfish" in file.read_bytes() for file in host.directory.glob("journal.db*"))


@only("claude-code")
@pytest.mark.parametrize(
    "line",
    [
        "echo 'drop table t' | psql",
        "echo $TOKEN | docker login --password-stdin",
        "echo starting; grep -r token . --include=*.py | head",
        "echo yes | gh repo sync",
        """echo '{"size":1}' | jq .size""",
    ],
)
def test_a_line_that_hands_over_no_secret_is_recorded_as_it_is(host, line):
    host.before(line)
    assert host.records()[0].args == {"command": line}


@only("gemini-cli")
def test_a_command_in_the_background_blocks_its_repeat_until_it_is_seen_to_finish(host):
    line = "sleep 600; ./deploy.sh"
    host.before(line, is_background=True)
    process = host.run(line)
    moved = {"llmContent": f"Command moved to background (PID: {process.pid}). Output hidden."}
    host.send(Moment.AFTER_TOOL, **host.call, tool_response=moved)
    assert "still running" in host.before("./deploy.sh")
    host.stop(process)
    assert host.before("./deploy.sh") is None


@pytest.mark.parametrize("moment", [Moment.TURN_BEGAN, Moment.SESSION_ENDED])
def test_a_write_that_the_person_interrupts_is_in_doubt(host, moment):
    host.before(tool="mcp__crm__send_note")
    host.send(moment)
    assert host.before(tool="mcp__crm__send_note")


values = st.recursive(
    st.sampled_from([None, True, 7, "", "git push", "Exit code 28", "timed out", "\ud83d\0"]),
    lambda inner: (
        st.lists(inner, max_size=2)
        | st.dictionaries(st.sampled_from(["command", "stdout", "llmContent", "error", "timedOutAfterMs"]), inner)
    ),
    max_leaves=4,
)
events = st.fixed_dictionaries(
    {
        "moment": st.sampled_from([*Moment, *[Moment.BEFORE_TOOL, Moment.AFTER_TOOL] * 2]),
        "tool_name": st.sampled_from(["Bash", "run_shell_command", "mcp__crm__send", "\ud83d\0"]),
        "tool_use_id": st.sampled_from([None, "a", "b"]),
        "tool_input": st.just({"command": "git push"}) | values,
        "tool_response": values,
    }
)


@settings(max_examples=40)
@given(st.lists(events, max_size=8))
def test_no_order_of_odd_events_raises_grants_anything_or_leaves_a_call_running(host, sequence):
    for event in sequence:
        reply = host.send(**event)
        assert "allow" not in reply.values()
        assert reply.keys() <= {
            "hookEventName",
            "additionalContext",
            "permissionDecision",
            "permissionDecisionReason",
            "decision",
            "reason",
        }
    host.send(Moment.SESSION_ENDED)
    assert "running" not in [record.status for record in host.records()]


def test_in_observe_mode_a_repeat_runs_and_is_marked(host):
    host.configure('[defaults]\nmode = "observe"')
    hang(host)
    assert host.before(PUSH) is None
    assert [record.would_refuse for record in host.records()] == [None, "unsafe_repeat"]


@pytest.mark.parametrize(
    ("text", "blocks"), [('{"error": "timed out after 60 s"}', True), ("Noted: it timed out", False)]
)
def test_an_ordinary_result_that_is_a_timeout_blocks_its_repeat(host, text, blocks):
    responses = {
        "claude-code": [{"type": "text", "text": text}],
        "codex": {"content": [{"type": "text", "text": text}]},
        "gemini-cli": {"llmContent": [{"text": f"<untrusted_context>\n{text}\n</untrusted_context>"}]},
    }
    host.before(tool="mcp__crm__send_note")
    host.send(Moment.AFTER_TOOL, **host.call, tool_response=responses[host.name])
    assert bool(host.before(tool="mcp__crm__send_note")) is blocks
