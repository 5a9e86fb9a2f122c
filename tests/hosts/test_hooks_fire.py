"""What `unhang wrap --hooks` writes, a real host runs, and `unhang health --hosts` can tell."""

import pytest


@pytest.mark.timeout(600)
@pytest.mark.parametrize("host", ["claude-code", "codex", "gemini-cli"], indirect=True)
def test_health_says_whether_the_hooks_fire(host):
    def health(exit_code=0):
        return host.unhang("health", "--hosts", exit_code=exit_code)

    host.unhang("wrap", "--hooks", "--yes")
    if host.name == "codex":
        assert "type /hooks" in health(exit_code=1)
        host.trust_hooks()
    assert "not fired yet" in health()
    with host.session() as model:
        assert "hello" in model.shell("echo hello")
    assert "last fired" in health()
