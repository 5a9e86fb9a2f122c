"""Guards the built-in tools of a coding agent, through its host's hooks.

A hook is a new process for each event, so what it imports is what it costs: nothing here may import `cli` or `guard`,
and whatever only some events need is imported where it is used.
"""
