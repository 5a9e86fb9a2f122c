"""What differs on a Mac, with stand-ins for its system calls."""

import os
import socket
from types import SimpleNamespace

import httpx
import pytest

from unhang.alerts import posting
from unhang.system import native, owner


@pytest.fixture
def mac(monkeypatch):
    def become(name, hardware):
        monkeypatch.setattr(socket, "gethostname", lambda: name)
        monkeypatch.setattr(native, "mac_id", lambda: hardware)
        owner._place.cache_clear()
        owner.this_process.cache_clear()
        return owner.this_process()

    monkeypatch.setattr(owner, "sys", SimpleNamespace(platform="darwin"))
    yield become
    owner._place.cache_clear()
    owner.this_process.cache_clear()


def test_a_mac_is_the_same_machine_on_another_network(mac):
    at_home, machine = mac("laptop.local", "0a1b"), owner.this_machine()
    mac("dhcp-7.office", "0a1b")
    assert (owner.is_alive(at_home), owner.is_alive(at_home + "1"), owner.this_machine()) == (True, False, machine)
    mac("laptop.local", "ffff")
    assert owner.is_alive(at_home) is None


@pytest.mark.parametrize("hardware", ["0a1b", ""])
def test_an_owner_of_the_last_release_is_known_by_the_hosts_name(mac, hardware):
    mac("laptop", hardware)
    assert [owner.local_pid(f"{name}||" + f"|{os.getpid()}|1") for name in ("laptop", "other")] == [os.getpid(), None]


def test_a_forked_child_does_not_ask_macos_for_its_proxy(monkeypatch):
    monkeypatch.setattr(posting, "sys", SimpleNamespace(platform="darwin"))
    monkeypatch.setattr("urllib.request.getproxies", lambda: {"https": "http://of-the-system"})
    monkeypatch.setenv("https_proxy", "http://of-the-environment")
    monkeypatch.setenv("no_proxy", "")
    url = httpx.URL("https://example.com")
    assert posting._proxy_for(url) == "http://of-the-system"
    if (child := os.fork()) == 0:
        os._exit(posting._proxy_for(url) != "http://of-the-environment")
    assert os.waitpid(child, 0)[1] == 0
