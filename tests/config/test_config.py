import os

import pytest

import unhang
from tests.support import cli
from tests.support.tools import ROOT
from unhang.config import load_config

EXAMPLE = ROOT / "examples" / "unhang.toml"


def budget(tool="tool", guard=None, *layers, **named):
    return (guard or unhang.Guard(journal="memory")).engine.policies.resolve(tool, *layers, **named).budget


def test_the_example_gives_each_tool_its_budget():
    guard = unhang.Guard(EXAMPLE, "memory")
    assert [budget(tool, guard) for tool in ("db_query", "web_search", "run_shell", "other")] == [5, 10, 30, 15]


def test_precedence_runs_from_the_call_down_to_the_defaults():
    tools = {"g*": {"budget": 4}, "github_*": {"budget": 3}, "github_push": {"budget": 2}}
    guard = unhang.Guard({"defaults": {"budget": 7}, "tools": tools}, "memory")
    lower = {"declared": {"budget": 5}, "hints": {"budget": 6}}
    assert budget("github_push", guard, {"budget": 1}, **lower) == 1
    assert [budget(tool, guard, **lower) for tool in ("github_push", "github_pull", "git", "other")] == [2, 3, 4, 5]
    assert budget("other", guard, hints={"budget": 6}) == 6
    assert budget("other", guard) == 7


def test_an_operator_can_change_a_decorators_budget_but_not_reveal_its_secrets():
    guard = unhang.Guard({"tools": {"pay": {"budget": 2, "secret_args": ["name"]}}}, "memory")
    policy = guard.engine.policies.resolve("pay", declared={"budget": 9, "secret_args": ["card"], "effect": "read"})
    assert (policy.budget, policy.effect, set(policy.secret_args)) == (2, "read", {"card", "name"})


def test_the_config_is_found_upward_then_in_the_users_directory(tmp_path, monkeypatch, private_home):
    inner = tmp_path / "project" / "src"
    inner.mkdir(parents=True)
    monkeypatch.chdir(inner)
    (inner / "pyproject.toml").write_text("another project's, and [broken")
    places = [
        (private_home / "config" / "unhang" / "unhang.toml", "[defaults]"),
        (inner.parent / "pyproject.toml", "[tool.unhang.defaults]"),
        (inner.parent / "unhang.toml", "[defaults]"),
    ]
    for seconds, (path, heading) in enumerate(places, 1):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(f"{heading}\nbudget = {seconds}")
        assert budget() == seconds
    assert load_config(search_cwd=False).defaults == {"budget": 1}
    monkeypatch.setenv("UNHANG_CONFIG", str(EXAMPLE))
    assert budget() == 15


def test_a_journals_path_is_relative_to_its_config_and_the_environment_wins(tmp_path, monkeypatch):
    (tmp_path / "unhang.toml").write_text('[journal]\nlocation = "calls.db"')
    assert load_config(tmp_path / "unhang.toml").journal.location == str(tmp_path / "calls.db")
    monkeypatch.setenv("UNHANG_JOURNAL", "memory")
    assert load_config(tmp_path / "unhang.toml").journal.location == "memory"


@pytest.mark.parametrize(
    "save",
    [
        lambda text: text.encode("utf-8-sig"),
        lambda text: text.replace("\n", "\r\n").encode("utf-16"),
        lambda text: text.replace("\n", "\r").encode(),
        lambda text: text.replace("safe_commands", "safe-commands").encode(),
        lambda text: text.replace("budget", "Budget").replace("[tools", "[TOOLS").replace("read", "READ").encode(),
    ],
)
def test_a_file_as_people_save_it_works_like_a_clean_one(tmp_path, save):
    (tmp_path / "unhang.toml").write_bytes(save(EXAMPLE.read_text()))
    saved, clean = load_config(tmp_path / "unhang.toml"), load_config(EXAMPLE)
    assert (saved.defaults, saved.tools, saved.alerts) == (clean.defaults, clean.tools, clean.alerts)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[tools.db_query]\nbudgte = 5", 'tools.db_query.budgte is not a setting. Did you mean "budget"?'),
        ("[defaults]\nbudget = 0", "defaults.budget must be more than zero"),
        ("[defaults]\nbudget = -1", "defaults.budget must be more than zero"),
        ("[defaults]\nbudget = nan", "defaults.budget is not a duration. Write seconds"),
        ('[defaults]\nbudget = "soon"', "defaults.budget is not a duration"),
        ("[defaults]\nbudget = 9\nmax_budget = 3", "defaults.max_budget is less than budget"),
        ("[defaults]\nbudget = 9\nBudget = 3", "defaults.Budget is set twice"),
        ('[defaults]\neffect = "raed"', 'Did you mean "read"?'),
        ('[defaults]\nverify = "check"', "only in Python"),
        ("[defaults]\nretries = 1.5", "defaults.retries must be a whole number"),
        ("[defaults.breaker]\naftre = 3", "defaults.breaker.aftre is not a setting"),
        ("[tool.db_query]\nbudget = 5", 'Did you mean "tools"?'),
        ("[tools]\ndb_query = 5", "tools.db_query must be a table"),
        ('[[alerts.channels]]\ntype = "ntfy"', "alerts.channels.1.url is missing"),
        ("[defaults]\nbudget = 5s", "line 2"),
        ("[defaults]\nbudget =\u00a05", "no-break space"),
        ("[defaults]\neffect = \u201cread\u201d", "left double quotation mark"),
        ("a = " + "[" * 5000, "not valid TOML"),
        ("#" * 2_000_000, "larger than 1 MB"),
    ],
    ids=range(19),
)
def test_a_mistake_is_one_line_that_names_the_file_the_key_and_the_remedy(tmp_path, text, message):
    path = tmp_path / "unhang.toml"
    path.write_text(text)
    with pytest.raises(unhang.ConfigError) as raised:
        unhang.Guard(path)
    assert str(raised.value).startswith(str(path))
    assert message in str(raised.value)
    assert "\n" not in str(raised.value)


def test_a_mistake_in_code_is_named_too():
    with pytest.raises(unhang.ConfigError, match=r'mail: budgte is not a setting\. Did you mean "budget"'):
        unhang.Guard(journal="memory").call("mail", dict, budgte=5)


@pytest.mark.parametrize("make", [lambda path: None, os.mkdir, os.mkfifo, lambda path: path.write_bytes(b"\xe9=1")])
def test_config_check_exits_2_on_a_file_that_it_cannot_read(tmp_path, make):
    make(path := tmp_path / "unhang.toml")
    done = cli.unhang("config", "check", path)
    assert (done.returncode, done.stdout, len(done.stderr.splitlines())) == (2, "", 1)
    assert done.stderr.startswith(str(path))


def test_config_check_says_where_each_setting_came_from_and_shows_no_secret(monkeypatch):
    monkeypatch.setenv("NOTIFLY_URL", "http://127.0.0.1:9/hidden-path")
    monkeypatch.setenv("NOTIFLY_TOKEN", "hidden-token")
    monkeypatch.setenv("UNHANG_JOURNAL", "memory")
    output = cli.unhang("config", "check", EXAMPLE).stdout
    lines = {" ".join(line.split()) for line in output.splitlines()}
    expected = {"budget 5 s unhang.toml", "hold 1 h default", "location memory UNHANG_JOURNAL"}
    assert expected | {"window 10 min unhang.toml", "channel notifly at 127.0.0.1:9 NOTIFLY_URL"} <= lines
    assert "hidden" not in output


def test_between_budget_and_max_budget_the_stronger_layer_wins():
    policies = unhang.Guard({"tools": {"capped": {"max_budget": 2}}}, "memory").engine.policies
    lowered, raised = policies.resolve("capped", declared={"budget": 9}), policies.resolve("capped", {"budget": 9})
    assert (lowered.budget, lowered.max_budget, raised.budget, raised.max_budget) == (2, 2, 9, 9)
