"""Runs a command: no terminal, bounded output, and a whole tree to stop."""

from unhang.runners.shell.work import ShellWork

__all__ = ["ShellWork"]
