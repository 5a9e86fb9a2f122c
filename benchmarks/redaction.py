"""Shows that redaction takes linear time, on text that is built to make its patterns backtrack.

Each text is an opening, one piece repeated, and an ending that spoils the match. All are tried at a small size, and the
worst are then timed at growing sizes beside a pattern that is known to be quadratic.
"""

import re
import time
from itertools import product

from unhang.core.redaction import redact_text

OPENINGS = [
    *("", "sk-", "sk_live_", "ghp_", "glpat-", "hf_", "AKIA", "AIza", "xoxb-", "eyJ", "-----BEGIN PRIVATE KEY"),
    *("Bearer ", "basic ", "password '", "password is ", "secret_access_key ", "://", "://a:", "?key=", "/hooks/"),
    *("hc-ping.com/", "/bot1:", " -u ", "mysql ", "sshpass ", "redis-cli ", "token=", 'token="', 'token=\\"'),
    *("token=[", "cookie: ", "--token ", "<token>", "token"),
]
FILLERS = ["", "a", "A", "1", " ", "-", ".", ":", "/", "\\", "'", '"', "@", "=", "<", "aA"]
SEARCH_SIZE, SIZES, SHOWN = 4000, (16_000, 64_000, 256_000, 1_024_000), 4


def texts():
    """Each is a function of the size."""
    for opening, filler in product(OPENINGS, FILLERS):
        for head, piece in ((opening, filler), ("", opening + filler)):
            if piece:
                yield (head, piece), lambda size, head=head, piece=piece: head + piece * (size // len(piece)) + "\n"


def cost(function, text):
    """The least CPU time of three runs."""
    times = []
    for _ in range(3):
        start = time.process_time()
        function(text)
        times.append(time.process_time() - start)
    return min(times)


def whole(text):
    return redact_text(text, limit=len(text))


def row(name, function, make, sizes=SIZES):
    costs = [cost(function, make(size)) / size * 1e9 for size in sizes]
    print(f"| {name} | {' | '.join(f'{each:.3g}' for each in costs)} | {costs[-1] / costs[0]:.2f} |")


def main():
    found = [
        (cost(whole, make(SEARCH_SIZE * 4)), cost(whole, make(SEARCH_SIZE)), parts, make) for parts, make in texts()
    ]
    slowest = sorted(found, key=lambda each: -each[0])[:SHOWN]
    steepest = sorted(found, key=lambda each: -each[0] / each[1])[:SHOWN]
    print(f"Nanoseconds a character, for the slowest and the steepest of {len(found):,} texts.\n")
    print(f"| text | {' | '.join(f'{size:,}' for size in SIZES)} | last ÷ first |\n{'|---' * (len(SIZES) + 2)}|")
    for *_, (head, piece), make in slowest + steepest:
        row(f"`{head!r} + {piece!r} * n`", whole, make)
    row("the slowest, cut to 2,000 characters as the guard does", redact_text, slowest[0][3])
    quadratic = re.compile(r"\w+=").search
    row(r"control: `\w+=` on `'a' * n`, at 1/64 of each size", quadratic, "a".__mul__, [s // 64 for s in SIZES])


if __name__ == "__main__":
    main()
