"""`[databases.NAME]`, whose URL holds a password."""

import pytest

from tests.support.cli import unhang
from unhang.config import load_config
from unhang.core.problems import ConfigError

URL = "postgresql://me:s3cret@127.0.0.1:5433/shop"


def test_the_url_is_given_in_the_file_or_in_a_variable_and_its_password_is_never_shown(tmp_path, monkeypatch):
    monkeypatch.setenv("SHOP_URL", URL)
    file = tmp_path / "unhang.toml"
    file.write_text(f'[databases]\na.url = "{URL}"\nb.url_env = "SHOP_URL"\nc.url_env = "NO_SUCH_URL"\n')
    config, shown = load_config(file), unhang("config", "check", file).stdout
    assert [each.url for each in config.databases.values()] == [URL, URL, ""]
    assert (shown.count("postgresql://me@127.0.0.1:5433/shop"), "NO_SUCH_URL is not set" in shown) == (2, True)
    assert "s3cret" not in shown + repr(config)


@pytest.mark.parametrize(
    ("entry", "complaint"),
    [
        ({}, "databases.shop needs either url or url_env"),
        ({"url": URL, "url_env": "SHOP_URL"}, "needs either url or url_env"),
        ({"url": "mysql://me:s3cret@localhost/shop"}, "databases.shop.url is not a PostgreSQL URL"),
        ({"ulr": URL}, 'Did you mean "url"'),
    ],
)
def test_a_wrong_entry_is_a_clear_error(entry, complaint):
    with pytest.raises(ConfigError, match=complaint) as caught:
        load_config({"databases": {"shop": entry}})
    assert "s3cret" not in str(caught.value)
