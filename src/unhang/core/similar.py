"""Whether a call is a near repeat of another: not equal to it, and yet asking for the same thing.

It reads arguments as records keep them, redacted and shortened. So it needs nothing from the earlier call's process,
which may be dead or of another release.

Two calls that differ in a `timeout`, and also in a secret or far into a long text, therefore look near.
"""

import re
from collections.abc import Iterator, Mapping
from typing import Any

from unhang.core.secret_text import CUT, REDACTED, compiled

SHORTEST_PROSE = 3  # In words.
LEAST_OVERLAP = 0.5
STEM = 4  # Words that agree in so many letters are one word: "ships" and "shipped".

_TIMEOUT_NAME = (
    r"(?i).*time[_-]?(?:out|limit).*|(?:max[_-]?(?:time|wait)|wait|yield_time)(?:[_-]?(?:ms|s|secs?|seconds))?"
)
_DURATION = r"[\d.]+ ?[a-z]{0,7}"
_NUMBER = r"(-?(?:0|[1-9]\d*))(?:\.(\d*?)0*)?"  # With a leading zero it is a code.
# In these, one other word makes another order.
_EXACT_NAME = r"(?i)(?:.*[_-])?(?:command|cmd|argv|args|script|code|sql|query|statement|patch|path|to|cc|recipients?)"
_TOKEN = r"[$€£@#-]?\w+(?:[-.,:/@+=?&'’]+\w+)*%?"  # noqa: RUF001
_WORD = r"[^\W\d_]+(?:['’-][^\W\d_]+)*"  # noqa: RUF001
_NEGATION = r"not|no|never|cannot|\w+n['’]t"  # noqa: RUF001
_QUANTITIES = (
    "two|three|four|five|six|seven|eight|nine|ten|eleven|twelve|twenty|thirty|forty|fifty|hundred|thousand|million"
    "|today|tomorrow|yesterday"
)
_FILLERS = (
    "a|an|the|i|we|you|it|my|our|your|this|that|is|are|was|were|be|been|has|have|will|to|of|for|in|on|at|and|with|just"
    "|now|please|kindly|hi|hello|hey|dear|thanks|thank|sorry|reminder|note|fyi|good|can|could|would|here|there"
)


def is_near(arguments: Mapping[str, Any], earlier: Mapping[str, Any], *, reworded: bool = False) -> bool:
    """For two calls of one tool whose identities differ. `reworded` also allows other words for the same facts."""
    ours, theirs = ({name: each[name] for name in each.keys() - {"self", "cls"}} for each in (arguments, earlier))
    differences = list(_differences("", ours, theirs))
    if not differences:  # So they differ in a type, or else in something that the records do not show.
        return not any(map(_may_hide_something, ours.values()))
    return all(_is_slight(name, a, b, reworded) for name, a, b in differences)


def gist(arguments: Mapping[str, Any]) -> object:
    """Calls that are near without rewording have equal gists, so most pairs need no closer look."""
    return {
        name: _spelling(value)
        for name, value in arguments.items()
        if not (value is None or type(value) in (dict, list) or (type(value) is str and value.endswith(CUT)))
        and not (name in ("self", "cls") or compiled(_TIMEOUT_NAME).fullmatch(name))
    }


def _differences(name: str, a: Any, b: Any) -> Iterator[tuple[str, Any, Any]]:
    """An entry that is missing is given as None."""
    if type(a) is dict and type(b) is dict:
        for key in a.keys() | b.keys():
            yield from _differences(key, a[key], b[key]) if key in a and key in b else [(key, a.get(key), b.get(key))]
    elif type(a) is list and type(b) is list and len(a) == len(b):
        for pair in zip(a, b, strict=True):
            yield from _differences(name, *pair)
    elif type(a) is str and type(b) is str and a.endswith(CUT) and b.endswith(CUT):
        if not (a.startswith(b.removesuffix(CUT)) or b.startswith(a.removesuffix(CUT))):  # Each had its own room.
            yield name, a, b
    elif type(a) is not type(b) or a != b:
        yield name, a, b


def _may_hide_something(shown: object) -> bool:
    if type(shown) is list:
        return any(map(_may_hide_something, shown))
    if type(shown) is str:
        return CUT in shown or REDACTED in shown or (shown.startswith("<") and shown.endswith(">"))
    return type(shown) is dict  # It may be a record, whose class and unshown fields are not kept.


def _is_slight(name: str, a: object, b: object, reworded: bool) -> bool:
    if compiled(_TIMEOUT_NAME).fullmatch(name) and _is_duration(a) and _is_duration(b):
        return True
    if type(a) is dict or type(b) is dict:  # Such as {"options": {"timeout": 60}}, where there were no options.
        other, entries = (b, a) if type(a) is dict else (a, b)
        return other is None and all(_is_slight(*each, False) for each in _differences(name, entries, {}))
    if _spelling(a) == _spelling(b):
        return True
    if not (reworded and type(a) is str and type(b) is str):
        return False
    return a.split() == b.split() if compiled(_EXACT_NAME).fullmatch(name) else _is_rewording(a, b)


def _is_duration(value: object) -> bool:
    return value is None or type(value) in (int, float) or bool(compiled(_DURATION).fullmatch(str(value)))


def _spelling(value: object) -> object:
    """One for 5, 5.0 and "5.00", and one for True and "true"."""
    if type(value) is bool or value in ("True", "False"):
        return str(value).lower()
    text = str(int(value) if type(value) is float and value.is_integer() else value)
    if number := compiled(_NUMBER).fullmatch(text):
        return f"{number[1]}.{number[2] or 0}"
    return value


def _is_rewording(a: str, b: str) -> bool:
    tokens = [re.findall(_TOKEN, text) for text in (a, b)]
    ours, theirs = ([_folded(token) for token in each] for each in tokens)
    if ours == theirs:
        return bool(ours)
    if min(len(ours), len(theirs)) < SHORTEST_PROSE or _facts(ours) != _facts(theirs):
        return False
    our_names, their_names = ({_folded(token) for token in each if _is_name(token)} for each in tokens)
    if our_names.difference(theirs) and their_names.difference(ours):
        return False  # One name has taken the place of another.
    marked = our_names | their_names | _facts(ours)
    if [None if word in marked else word for word in ours] == [None if word in marked else word for word in theirs]:
        return False  # Only names or numbers have changed places, as in "Ann pays Bob".
    our_stems, their_stems = _stems(ours), _stems(theirs)
    return 2 * len(our_stems & their_stems) >= LEAST_OVERLAP * (len(our_stems) + len(their_stems))


def _folded(token: str) -> str:
    if compiled(_NEGATION).fullmatch(word := token.casefold()):
        return "not"
    return word if "@" in token or compiled(_WORD).fullmatch(token) else str(_spelling(token))


def _facts(words: list[str]) -> set[str]:
    """Numbers, addresses, ids and denials, which a rewording keeps."""
    is_word, is_quantity = compiled(_WORD).fullmatch, compiled(_QUANTITIES).fullmatch
    return {word for word in words if word == "not" or is_quantity(word) or not is_word(word)}


def _is_name(token: str) -> bool:
    return token[0].isupper() and not compiled(_FILLERS).fullmatch(re.split(r"\W", token)[0].casefold())


def _stems(words: list[str]) -> set[str]:
    return {word[:STEM] for word in words if not compiled(_FILLERS).fullmatch(word)}
