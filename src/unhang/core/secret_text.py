"""Finds and hides the secrets in a piece of text. Every pattern here runs in linear time."""

import re
from collections.abc import Collection, Iterable, Iterator
from functools import cache, lru_cache
from itertools import islice

Span = tuple[int, int]

REDACTED = "[redacted]"
CUT = "…"

MAX_NAME = 80
SHORT_TEXT = 80
LOOKAHEAD = 512  # How far past a cut we read, to recognise a secret that the cut would split.
MIN_FOUND_IN_TEXT = 6  # "token: the" hides a word there, and must not hide it in the result too.
# A literal shorter than this is hidden only as a whole word: a PIN of "12" must not eat every year and port.
SHORT_LITERAL = 4
MOST_CUTS = 4  # Earlier cuts of one text at which we look for half a secret.

compiled = cache(re.compile)  # Compiled at first use, to keep `import unhang` fast.

_START = r"(?<![A-Za-z0-9])"
# Each row: lower-case hints, one of which the text must hold for the pattern to be tried; the pattern, whose one
# group is the secret. A pattern also matches where the text ends mid-secret, since long text is read only in part.
_SHAPES = (
    (("sk-",), _START + r"(sk-(?:[\w-]{16,}|(?=[\w-]{0,15}\d)[\w-]{6,}))"),
    (("k_live_", "k_test_", "whsec_"), _START + r"((?:[sr]k_(?:live|test)|whsec)_\w{10,})"),
    (("ghp_", "gho_", "ghu_", "ghs_", "ghr_", "github_pat_"), r"((?:gh[pousr]|github_pat)_\w{16,})"),
    (("glpat-", "pypi-"), _START + r"((?:glpat-|pypi-AgE)[\w.-]{16,})"),
    (("hf_", "npm_", "gsk_", "tk_", "xai-"), _START + r"((?:hf_|npm_|gsk_|tk_|xai-)[A-Za-z0-9]{28,})"),
    (("akia", "asia"), _START + r"((?:AKIA|ASIA)[A-Z0-9]{16,})"),
    (("aiza", "ya29.", "sg."), _START + r"((?:AIza|ya29\.|SG\.)[\w.-]{30,})"),
    (("xox", "xapp-"), r"((?:xox[a-z]|xapp)-[\w-]{10,})"),
    (("eyj",), r"(eyJ[\w-]{10,}[\w.-]*)"),
    (("private key",), r"(?s)(-----BEGIN [A-Z ]{0,30}PRIVATE KEY.*?(?:-----END [A-Z ]{0,60}-----|\Z))"),
    # Not a plain word: "basic understanding" and "bearer instruments" are prose.
    (("bearer", "basic"), r"\b(?i:bearer|basic)(?: {1,8}|%20)(?![A-Z]?[a-z]{1,19}(?![\w=+/~-]))([\w.~+/=-]{6,})"),
    (("bearer",), r"\bBearer ([A-Za-z]{8,}[\w.~+/=-]*)"),
    (("password", "identified"), r"(?i)\b(?:password|identified by) {1,8}'((?:[^']|'')+)"),
    (("password is",), r"(?i)password is:? ['\"]?(?![a-z]{1,12}\b)([^\s'\"]+)"),
    (("secret_access_key",), r"(?i)secret_access_key {1,8}([\w/+]+)"),
    (("://",), r"://[^\s/:@]*+:([^\s/\"]*(?=@)|(?!\d+[/?#])[^\s:@\"]*+(?=@)|[^\s/]{256,}\Z)"),
    (("://",), r"://([^\s/:@?#\"]{16,}+)(?=:?@|:x-oauth|\Z(?<=[^\s/.]{256}))"),
    (("key=", "code="), r"(?i)[?&](?:key|code)=([^\s&#\"']+)"),
    (
        ("hook", "/ping/", "hc-ping.com/"),
        r"(?:hooks\.slack\.com/\w+|hooks\.zapier\.com|/api/webhooks|/webhookb2|/heartbeat/ping|hc-ping\.com)/([\w/@-]+)",
    ),
    (("/hook", "/webhook", "/ping/"), r"/(?:hooks?|webhooks?|ping)/([\w-]{20,})"),
    (("/bot",), r"/bot(\d+:[\w-]{20,})"),
    (("-u",), r"(?<![\w-])(?:-[uU] {0,8}|--(?:proxy-)?user[ =]{1,8})[\"'][^\s:]{0,128}+:(\S[^\n\"']{0,256}+)[\"']"),
    (("-u",), r"(?<![\w-])(?:-[uU] {0,8}|--(?:proxy-)?user[ =]{1,8})[\"']?[^\s:]{0,128}+:(?!\d+\s)([^\s\"']+)"),
    (("mysql", "mariadb"), r"\b(?:mysql|mariadb)[^\n|;&]{0,200}? -p(\S+)"),
    (("sshpass", "login", "redis-cli"), r"\b(?:sshpass|docker login|redis-cli(?=.{0,200} -a )).{0,200}? -[pa] (\S+)"),
)

_ENDINGS = (
    *("password", "passwd", "passphrase", "secret", "token", "credential", "authorization", "cookie", "signature"),
    *("apikey", "accesskey", "secretkey", "privatekey", "authkey", "signingkey", "encryptionkey", "accountkey"),
    *("passwords", "secrets", "credentials", "cookies", "apikeys", "accesstokens", "apitokens", "authtokens"),
)
_LAST_WORDS = frozenset({"pass", "pwd", "auth", "sig", "otp", "cvv", "jwt", "bearer"})
_FILLERS = frozenset({"value", "confirm", "confirmation", "hash", "base", "b", "str", "string", "header"})
_CURSORS = ("pagetoken", "nexttoken", "continuationtoken", "paginationtoken", "progresstoken", "maxtoken")
_NAME_HINTS = (
    *("pass", "secret", "token", "credential", "auth", "cookie"),
    *("sig", "key", "pwd", "otp", "cvv", "jwt", "bearer"),
)
_HEADERS = ("authorization", "cookie")

_NAME = r"""(?x) (?<![\w.-])
    (?: ([\w.-]++) \\{0,3}["']?\]? [ ]{0,8} (?:=>|:=|%3D|[:=](?![:=]))  # name=, "name":
      | (?<=<) ([\w.-]++) >                                          # <name>
      | (--?[\w-]++) (?:["'],)? [ ] (?![ ]*["']?-)                   # --flag, also in a printed list
    ) [ \t]{0,8}"""
_FLAG = r"-(?<![\w.-]-)[\w-]"
_END_OF_NAME = rf"""[\w.-]{{0,{MAX_NAME}}}+[\\"'\] ]{{0,13}}+[=:%>]"""
_VALUE = r"""(?sx) b?"((?:[^"\\]|\\.?)*) | b?'((?:[^'\\]|\\.?)*) | \\+"((?:[^\\]|\\+[^"\\])*)
    | ([\[{(][^\]})]*[\]})]?) | ((?:(?!</)[^\s&"'])+)"""
_REST_OF_LINE = r"""(?![\\"'\[{])([^\r\n"']+)"""


@lru_cache(maxsize=2048)
def is_secret_name(name: str) -> bool:
    """Whether an argument, key, header, flag or variable with this name holds a secret."""
    words = [word.lower() for word in compiled(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+").findall(name)]
    while words and words[-1] in _FILLERS:
        words.pop()
    joined = "".join(words)
    if not words or joined.endswith(_CURSORS):
        return False
    if words[-1] == "key" and len(words) > 1 and "idempotency" not in words and (name.isupper() or words[0] == "x"):
        return True  # STRIPE_KEY and X-Notifly-Key, but not sort_key.
    return words[-1] in _LAST_WORDS or joined.endswith(_ENDINGS)


def is_plain(text: str) -> bool:
    """Whether `text` is short and certainly needs no change."""
    return len(text) <= SHORT_TEXT and text.isprintable() and (len(text) < 6 or not _any_hint().search(text.lower()))


def mask(text: str, limit: int, secrets: Collection[str], found: list[str] | None) -> str:
    """Redacts and cuts `text`, and adds the secrets that it recognises to `found`."""
    size = len(text)
    if size <= limit and not secrets and is_plain(text):
        return text
    spans = list(recognised(text[: limit + LOOKAHEAD]))
    if found is not None:
        found += [text[start:end] for start, end in spans if end - start >= MIN_FOUND_IN_TEXT]
    if secrets:
        spans += _literal(text, secrets, limit)
        spans += _cut_short(text[: limit + LOOKAHEAD], secrets)
    # Only characters before `limit` are ever shown, however much redaction shortens the text: those after it were
    # read without their own lookahead.
    pieces: list[str] = []
    position = 0
    for start, end in sorted(spans):
        if position <= start < min(end, limit):
            pieces += (text[position:start], REDACTED)
        if start < limit and start < end:
            position = max(position, end)
    shown = "".join(pieces) + text[position:limit]
    if len(shown) > limit or size > max(limit, position):
        shown = shown[: limit - 1] + CUT if limit > 0 else ""
    if not shown.isascii():
        shown = shown.encode(errors="replace").decode()
    return shown.replace("\0", "\ufffd")


@cache
def _any_hint() -> re.Pattern[str]:
    hints = sorted({*_NAME_HINTS, *(hint for hints, _ in _SHAPES for hint in hints)})
    # Grouped by first letter, since `re` tries alternatives one by one at every position.
    firsts = dict.fromkeys(hint[0] for hint in hints)
    endings = {first: "|".join(re.escape(hint[1:]) for hint in hints if hint[0] == first) for first in firsts}
    return re.compile("|".join(f"{re.escape(first)}(?:{rest})" for first, rest in endings.items()))


def recognised(text: str) -> Iterator[Span]:
    """Where the secrets are that show by their shape, or by the name before them."""
    lower = text.lower()
    hinted = [pattern for mark, rows in _hints_by_mark() if mark in lower for hint, pattern in rows if hint in lower]
    for pattern in dict.fromkeys(hinted):
        yield from (match.span(1) for match in compiled(pattern).finditer(text))
    if _may_name_a_secret(lower):
        yield from _named(text)


@cache
def _hints_by_mark() -> list[tuple[str, list[tuple[str, str]]]]:
    """Hints and their patterns, by a rare character of the hint: a search for one character is far the quickest."""
    groups: dict[str, list[tuple[str, str]]] = {}
    for hints, pattern in _SHAPES:
        for hint in hints:
            groups.setdefault(next((mark for mark in "_/=-jqxz" if mark in hint), ""), []).append((hint, pattern))
    return list(groups.items())


def _may_name_a_secret(lower: str) -> bool:
    """Prose is full of words like "signed" and "passed", and looking at each of its names is slow."""
    if not (":" in lower or "=" in lower or "-" in lower or ">" in lower or "%" in lower):
        return False
    hints = [hint for hint in _NAME_HINTS if hint in lower]
    if hints and compiled(_FLAG).search(lower):
        return True
    return any(compiled(hint + _END_OF_NAME).search(lower) for hint in hints)


def _named(text: str) -> Iterator[Span]:
    position = 0
    while match := compiled(_NAME).search(text, position):
        position = match.end()
        name = match[match.lastindex or 0][-MAX_NAME:]
        if not is_secret_name(name):
            continue
        starts_line = text[match.start() - 1 : match.start()] in ("", "\n")
        spaces_belong = match[0].rstrip().endswith(":") and (starts_line or name.lower().endswith(_HEADERS))
        value = compiled(_REST_OF_LINE).match(text, position) if spaces_belong else None
        if value := value or compiled(_VALUE).match(text, position):
            position = value.end()
            yield value.span(value.lastindex or 0)


def _literal(text: str, secrets: Iterable[str], before: int) -> Iterator[Span]:
    """Where the given secrets are, as written or as commonly escaped, if they start before the index `before`."""
    for secret in secrets:
        for form in _forms(secret) if len(secret.strip()) <= len(text) else ():
            end = before + len(form)
            start = text.find(form, 0, end)
            while start >= 0:
                stop = start + len(form)
                if len(form) >= SHORT_LITERAL or not (
                    text[start - 1 : start].isalnum() or text[stop : stop + 1].isalnum()
                ):
                    yield start, stop
                start = text.find(form, stop, end)


def _cut_short(text: str, secrets: Iterable[str]) -> Iterator[Span]:
    """Where a secret begins and an earlier cut ends it: a diagnosis cuts a command line before it meets the secrets."""
    cuts = [match.start() for match in islice(compiled(CUT).finditer(text), MOST_CUTS)]
    for form in (form for secret in secrets for form in _forms(secret)) if cuts else ():
        for cut in cuts:
            start = text.find(form[:SHORT_LITERAL], max(cut - min(len(form), LOOKAHEAD), 0), cut)
            while start >= 0 and not form.startswith(text[start:cut]):
                start = text.find(form[:SHORT_LITERAL], start + 1, cut)
            if start >= 0 and len(form) >= SHORT_LITERAL:
                yield start, cut


def _forms(secret: str) -> set[str]:
    if secret.isascii() and secret.isalnum():
        return {secret}
    if not secret.strip():
        return set()
    import json
    from urllib.parse import quote, quote_plus

    raw = secret.encode(errors="replace")
    escaped = (
        repr(secret)[1:-1],
        repr(raw)[2:-1],
        json.dumps(secret)[1:-1],
        secret.replace("'", "'\"'\"'"),  # As shlex quotes it.
        quote(raw),
        quote(raw, ""),
        quote_plus(raw),
    )
    return {secret, secret.strip(), *escaped}
