"""The limits on what is read from users and from tools."""

import pytest

from tests.support.cli import unhang
from unhang import ConfigError
from unhang.config import load_config
from unhang.core import secret_text
from unhang.core.commands import is_safe
from unhang.core.redaction import describe_error, redact_arguments, redact_text

CHANNEL = {"type": "ntfy", "url": "https://ntfy.example/topic"}


@pytest.mark.parametrize(
    ("section", "key", "most", "past"),
    [
        ("defaults", "budget", "365d", "365d 1s"),
        ("defaults", "retries", 100, 101),
        ("defaults", "max_abandoned", 1_000_000, 1_000_001),
        ("defaults", "breaker", 10_000, 10_001),
        ("alerts", "threshold", 1000, 1001),
        ("alerts", "channels", [CHANNEL] * 20, [CHANNEL] * 21),
    ],
)
def test_a_setting_is_taken_up_to_its_limit(section, key, most, past):
    load_config({section: {key: most}})
    with pytest.raises(ConfigError, match=f"{section}.{key} "):
        load_config({section: {key: past}})


@pytest.mark.timeout(20)
@pytest.mark.parametrize("line", ["{} = 1", "[{}]", "a = {{ {} = 1 }}"])
@pytest.mark.parametrize("part", ["a", ' "a\\"" ', "''"])
def test_a_key_of_very_many_parts_is_refused_unparsed(tmp_path, line, part):
    """tomllib would take time and memory that grow with the square of their number."""
    (tmp_path / "unhang.toml").write_text("\n" + line.format(".".join([part] * 5000)))
    with pytest.raises(ConfigError, match="more than 32 parts at line 2"):
        load_config(tmp_path / "unhang.toml")


@pytest.mark.parametrize(("command", "most"), [("calls", 100_000), ("alerts", 10_000)])
def test_a_listing_has_a_longest_length(command, most):
    assert [unhang(command, "--limit", limit).returncode for limit in (most, most + 1)] == [0, 2]


def test_a_very_long_command_is_covered_by_no_wildcard():
    command = "pytest ".ljust(32_768, "x")
    assert (is_safe(command, ["pytest *"]), is_safe(command + "x", ["pytest *"])) == (True, False)


@pytest.mark.parametrize("piece", ["mysql ", "://a:", 'token=\\"'])
def test_redaction_searches_no_more_of_a_long_text_than_of_a_short_one(monkeypatch, piece):
    """So its cost has a bound, whatever the patterns do. benchmarks/redaction.py shows that they are linear too."""
    searched, recognised = [], secret_text.recognised
    monkeypatch.setattr(secret_text, "recognised", lambda text: searched.append(len(text)) or recognised(text))

    def characters_searched(count):
        searched.clear()
        redact_text(piece * count)
        describe_error(ValueError(piece * count))
        redact_arguments({"texts": [piece * count] * count})
        return sum(searched)

    assert 0 < characters_searched(10_000) == characters_searched(1_000_000) < 50_000


def test_six_errors_of_a_chain_are_described():
    error = None
    for number in range(10):
        cause, error = error, ValueError(number)
        error.__cause__ = cause
    assert describe_error(error).count("ValueError") == 6


def test_64_secrets_of_a_call_are_remembered_and_none_is_stored():
    arguments = {"logins": [{"password": f"hidden-{number:03}"} for number in range(70)]}
    stored, secrets = redact_arguments(arguments)
    assert (len(secrets), "hidden" in str(stored)) == (64, False)
