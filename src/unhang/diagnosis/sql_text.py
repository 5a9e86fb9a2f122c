"""Makes a PostgreSQL statement safe to store: its values and comments are taken out. Pure."""

import re

from unhang.core.redaction import one_line

MAX_QUERY = 300

# The server cuts a long statement short, so each of these may lack its end. Where that end cannot be told for sure (a
# backslash before a quote, a comment in a comment), all the rest goes.
_PARTS = re.compile(
    r"""
      (?P<name> "(?:[^"]|"")*" | \$\d+ | (?![eEbBxXnN]')[^\W\d][\w$]* )
    | (?P<comment> --[^\n\r]* | /\*(?:(?!/\*).)*?\*/ | /\*.* )
    | [eEbBxXnN]?'(?:[^'\\]|''|\\(?!'))*+' | [eEbBxXnN]?'.*
    | (?P<tag>\$\w*\$) .*? (?:(?P=tag)|\Z)
    | \.?\d[\w.]*
    """,
    re.VERBOSE | re.DOTALL,
)
_TABLE = re.compile(r'\b(?:UPDATE|FROM|INTO|TABLE|TRUNCATE|LOCK)\s+(?!(?:ONLY|TABLE)\b)(?:[\w$.]|"[^"]*")+', re.I)


def without_values(statement: str) -> str:
    bare = _PARTS.sub(lambda part: part["name"] or (" " if part["comment"] else "?"), statement)
    return one_line(" ".join(bare.split()), MAX_QUERY)


def gist(statement: str) -> str:
    """Its verb and first table: "UPDATE account", "SELECT … FROM account"."""
    verb, table = statement.partition(" ")[0], _TABLE.search(statement)
    if table is None:
        return one_line(statement, 40) or "its query"
    between = statement[len(verb) : table.start()].strip()
    return one_line(f"{verb} … {table[0]}" if between else statement[: table.end()], 80)
