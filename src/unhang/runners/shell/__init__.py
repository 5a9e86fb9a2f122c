"""Runs a command: no terminal, bounded output, and a whole tree to stop."""
