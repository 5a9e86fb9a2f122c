"""Installs the project as its users do: with pip, into an empty environment, outside the checkout, and not as root."""

import os
import shutil
import subprocess
import tempfile
from functools import cached_property
from pathlib import Path

from tests.support.tools import ROOT, need

VERSIONS = ("3.11", "3.12", "3.13")
NOBODY = 65534
_AS_USER = {"user": NOBODY, "group": NOBODY, "extra_groups": []} if os.geteuid() == 0 else {}


class Account:
    """A new home directory that holds a clone and the wheels of our dependencies. Commands see no index."""

    def __init__(self, *more_wheels):
        wheels = [need(name) for name in ("pythons/wheels", *more_wheels)]
        self.home = Path(tempfile.mkdtemp(prefix="unhang-user-"))  # Only its owner may enter pytest's directory.
        self.clone = self.home / "clone"
        self._environments = {}
        for directory in wheels:
            shutil.copytree(directory, self.home / "wheels", dirs_exist_ok=True)
        _copy_sources(self.clone)
        if _AS_USER:
            for path in (self.home, *self.home.rglob("*")):
                os.chown(path, NOBODY, NOBODY)

    def popen_options(self, **variables):
        environment = {
            "HOME": str(self.home),
            "PATH": os.pathsep.join([os.path.dirname(need("git")), os.defpath]),
            "COLUMNS": "100",
            "PIP_CONFIG_FILE": os.devnull,
            "PIP_NO_INDEX": "1",
            "PIP_FIND_LINKS": str(self.home / "wheels"),
            "UV_NO_CONFIG": "1",
            "UV_OFFLINE": "1",
            "UV_FIND_LINKS": str(self.home / "wheels"),
        }
        return {"cwd": self.home, "env": environment | variables, **_AS_USER}

    def run(self, *command, check=True, input="", **variables):
        options = self.popen_options(**variables)
        done = subprocess.run(command, input=input, capture_output=True, text=True, timeout=200, **options)
        assert not check or done.returncode == 0, done.stdout + done.stderr
        return done

    def install(self, version, source):
        """The `bin` directory of an environment that has unhang, from a "wheel" or from "git", and no extra."""
        if (version, source) not in self._environments:
            programs = self.home / f"{source}-{version}" / "bin"
            self.run(os.path.realpath(need(f"pythons/python{version}")), "-m", "venv", programs.parent)
            requirement = self.git_url if source == "git" else self._wheel(programs / "pip")
            self.run(programs / "pip", "install", "--no-compile", requirement)
            self._environments[version, source] = programs
        return self._environments[version, source]

    def _wheel(self, pip):
        built = self.home / "dist"
        if not built.exists():
            self.run(pip, "wheel", "--no-deps", "--wheel-dir", built, self.clone)
        [wheel] = built.iterdir()
        return wheel

    @cached_property
    def git_url(self):
        self.run("git", "init", self.clone)
        self.commit()
        return f"git+{self.clone.as_uri()}"

    def commit(self):
        git = ("git", "-C", self.clone, "-c", "user.name=test", "-c", "user.email=test@example.com")
        for step in ("add .", "commit --message test"):
            self.run(*git, *step.split())


def _copy_sources(target):
    """All that git would commit, so that a change is tested before it is committed."""
    listing = ["git", "ls-files", "-z", "--cached", "--others", "--exclude-standard"]
    for name in subprocess.check_output(listing, cwd=ROOT, text=True, timeout=60).split("\0"):
        if (ROOT / name).is_file():
            (target / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, target / name)
