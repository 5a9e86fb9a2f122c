"""Real agent hosts, each in a new home and a sandbox, with a test in the place of the model."""

import json
import os
import queue
import re
import subprocess
import sys
import threading
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

from tests.hosts.model import Model
from tests.hosts.sandbox import Sandbox
from tests.support.tools import need

UNHANG = str(Path(sys.executable).with_name("unhang"))
PATIENCE = 180


class Home:
    """A user's machine: an empty home, a project in which commands run, and nothing of our environment."""

    def __init__(self, directory):
        self.home, self.project, scratch = (directory / name for name in ("home", "project", "tmp"))
        for made in self.home, self.project, scratch:
            made.mkdir()
        self.env = {
            "HOME": str(self.home),
            "PATH": f"{os.path.dirname(need('node/bin/node'))}:/usr/bin:/bin",
            "PWD": str(self.project),
            "TMPDIR": str(scratch),
            "LANG": "C.UTF-8",
            "SHELL": "/bin/bash",
            "TERM": "dumb",
        }
        self.cleanup = ExitStack()
        self.sandbox = self.cleanup.enter_context(closing(Sandbox()))

    def close(self):
        self.cleanup.close()

    def write(self, name, content):
        path = self.home / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(content if isinstance(content, str) else json.dumps(content, indent=2) + "\n")
        return path

    def start(self, *words, **options):
        return subprocess.Popen(self.sandbox.command(words, self.project), env=self.env, text=True, **options)

    def run(self, *words, exit_code=0):
        """What it printed."""
        process = self.start(*words, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.PIPE)
        output, errors = process.communicate(timeout=PATIENCE)
        assert process.returncode == exit_code, output + errors
        return output

    def unhang(self, *words, exit_code=0):
        return self.run(UNHANG, *words, exit_code=exit_code)

    def json_lines(self, *words, exit_code=0):
        return [json.loads(line) for line in self.unhang(*words, "--json", exit_code=exit_code).splitlines()]


class Host(Home):
    """`config` is the file that lists its servers. It waits `limit` seconds for a tool of one that is added."""

    name: str
    program: str
    prompt: tuple[str, ...]

    def __init__(self, directory):
        super().__init__(directory)
        self.program = need(f"hosts/bin/{self.program}")
        self.model = self.cleanup.enter_context(closing(Model()))
        self.sandbox.expose(self.model.server_port)
        self.config = self.set_up()

    @contextmanager
    def session(self, *options):
        """Runs the host once. When the block ends so does the conversation, and the host has to exit with 0."""
        log = self.home.with_name("host.log")
        with open(log, "w") as output:
            words = [self.program, *self.prompt, *options]
            process = self.start(*words, stdin=subprocess.DEVNULL, stdout=output, stderr=output)
        turns = self.model.turns = queue.SimpleQueue()
        threading.Thread(target=lambda: turns.put(process.wait()), daemon=True).start()
        conversation = Conversation(self, turns, log)
        yield conversation
        conversation.turn.reply.put(None)
        while not isinstance(turn := turns.get(timeout=PATIENCE), int):
            turn.reply.put(None)  # Claude Code comes back to say that a command in the background has ended.
        assert turn == 0, log.read_text()[-2000:]

    def change_config(self, key, entries):
        settings = json.loads(self.config.read_text())
        settings[key] = settings.get(key, {}) | entries
        self.write(self.config, settings)


class Conversation:
    """The model's side. The host waits for it between two calls, so a test can look around meanwhile."""

    def __init__(self, host, turns, log):
        self._host, self._turns, self._log = host, turns, log
        self._next_turn()

    def call(self, tool, **arguments):
        """What the model is told. `tool` is the end of a name, as each host has a prefix of its own for MCP tools."""
        for _ in range(120):  # Some hosts do not wait for a slow server, and offer its tools in a later request.
            if names := [name for name in self.turn.tools if re.search(rf"(^|_){tool}$", name.replace("__", "_"))]:
                self.turn.reply.put((min(names, key=len), arguments))
                return self._next_turn().heard
            self.shell("sleep 1")
        raise AssertionError(f"{tool} is not among {self.turn.tools}")

    def shell(self, command, timeout=None):
        """`timeout` is in seconds. Gemini CLI has none for a call: see its `inactivity_timeout`."""
        tool, arguments = self._host.shell_call(command, timeout and round(timeout * 1000))
        return self.call(tool, **{key: value for key, value in arguments.items() if value is not None})

    def _next_turn(self):
        self.turn = self._turns.get(timeout=PATIENCE)
        assert not isinstance(self.turn, int), f"the host exited with {self.turn}:\n{self._log.read_text()[-2000:]}"
        return self.turn


class ClaudeCode(Host):
    name, program = "claude-code", "claude"
    prompt = ("-p", "go", "--permission-mode", "default", "--allowedTools", "Bash,mcp__stub,mcp__web")

    def set_up(self):
        self.env |= {
            "ANTHROPIC_BASE_URL": self.model.url,
            "ANTHROPIC_API_KEY": "dummy",
            "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
            "ENABLE_TOOL_SEARCH": "false",
        }
        return self.write(".claude.json", {})

    def add_server(self, name, command, limit):
        self.change_config("mcpServers", {name: {"command": command[0], "args": command[1:]}})
        self.write(".claude/settings.json", {"env": {"MCP_TOOL_TIMEOUT": str(limit * 1000)}})

    def add_url(self, name, url, variable):
        headers = {"Authorization": f"Bearer ${{{variable}}}"}
        self.change_config("mcpServers", {name: {"type": "http", "url": url, "headers": headers}})

    def shell_call(self, command, milliseconds):
        return "Bash", {"command": command, "timeout": milliseconds}


class Codex(Host):
    name = program = "codex"
    prompt = ("exec", "--skip-git-repo-check", "go")

    def set_up(self):
        self.env["MODEL_KEY"] = "dummy"
        settings = f"""\
model = "scripted"
model_provider = "test"
sandbox_mode = "workspace-write"
check_for_update_on_startup = false
analytics.enabled = false
features = {{ apps = false, plugins = false }}

[model_providers.test]
name = "test"
base_url = "{self.model.url}/v1"
env_key = "MODEL_KEY"
wire_api = "responses"
"""
        return self.write(".codex/config.toml", settings)

    def add_server(self, name, command, limit):
        self._add_server(name, command=command[0], args=command[1:], tool_timeout_sec=limit)

    def add_url(self, name, url, variable):
        self._add_server(name, url=url, bearer_token_env_var=variable)

    def shell_call(self, command, milliseconds):
        return "exec_command", {"cmd": command, "yield_time_ms": milliseconds}

    def trust_hooks(self):
        """Stores what Codex stores when a person approves each hook in `/hooks`."""
        requests = [
            {"id": 1, "method": "initialize", "params": {"clientInfo": {"name": "test", "version": "1"}}},
            {"id": 2, "method": "hooks/list", "params": {"cwds": [str(self.project)]}},
        ]
        with self.start(self.program, "app-server", stdin=subprocess.PIPE, stdout=subprocess.PIPE) as server:
            for request in requests:
                print(json.dumps(request), file=server.stdin, flush=True)
                answer = next(line for line in map(json.loads, server.stdout) if line.get("id") == request["id"])
        for hook in answer["result"]["data"][0]["hooks"]:
            self._add_table(f"hooks.state.{json.dumps(hook['key'])}", trusted_hash=hook["currentHash"])

    def _add_server(self, name, **entry):
        self._add_table(f"mcp_servers.{name}", **entry, default_tools_approval_mode="approve")

    def _add_table(self, heading, **pairs):
        with open(self.config, "a") as file:
            file.write(f"\n[{heading}]\n" + "".join(f"{key} = {json.dumps(value)}\n" for key, value in pairs.items()))


class GeminiCli(Host):
    name, program = "gemini-cli", "gemini"
    prompt = ("-m", "gemini-2.5-flash", "--yolo", "-p", "go")

    def set_up(self):
        self.env |= {"GOOGLE_GEMINI_BASE_URL": self.model.url, "GEMINI_API_KEY": "dummy"}
        self.write(".gemini/trustedFolders.json", {str(self.project): "TRUST_FOLDER"})
        settings = {
            "general": {"enableAutoUpdate": False},
            "privacy": {"usageStatisticsEnabled": False},
            "security": {"auth": {"selectedType": "gemini-api-key"}},
        }
        return self.write(".gemini/settings.json", settings)

    def add_server(self, name, command, limit):
        self.change_config("mcpServers", {name: {"command": command[0], "args": command[1:], "timeout": limit * 1000}})

    def add_url(self, name, url, variable):
        self.change_config("mcpServers", {name: {"httpUrl": url, "headers": {"Authorization": f"Bearer ${variable}"}}})

    def inactivity_timeout(self, seconds):
        self.change_config("tools", {"shell": {"inactivityTimeout": seconds}})

    def shell_call(self, command, milliseconds):
        return "run_shell_command", {"command": command}


class Opencode(Host):
    name = program = "opencode"
    prompt = ("run", "go")

    def set_up(self):
        for feature in "AUTOUPDATE", "DEFAULT_PLUGINS", "LSP_DOWNLOAD", "MODELS_FETCH":
            self.env[f"OPENCODE_DISABLE_{feature}"] = "1"
        self.env["npm_config_offline"] = "true"
        options = {"baseURL": f"{self.model.url}/v1", "apiKey": "dummy"}
        provider = {"npm": "@ai-sdk/openai-compatible", "options": options, "models": {"scripted": {}}}
        settings = {
            "$schema": "https://opencode.ai/config.json",  # It would add this by itself.
            "model": "test/scripted",
            "provider": {"test": provider},
            "share": "disabled",
        }
        return self.write(".config/opencode/opencode.json", settings)

    def add_server(self, name, command, limit):
        self.change_config("mcp", {name: {"type": "local", "command": command, "timeout": limit * 1000}})

    def add_url(self, name, url, variable):
        headers = {"Authorization": f"Bearer {{env:{variable}}}"}
        self.change_config("mcp", {name: {"type": "remote", "url": url, "headers": headers}})

    def shell_call(self, command, milliseconds):
        return "bash", {"command": command, "description": "A test", "timeout": milliseconds}


HOSTS = {kind.name: kind for kind in (ClaudeCode, Codex, GeminiCli, Opencode)}
