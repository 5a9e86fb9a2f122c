"""An adapter that cannot work says so at the start. It never lets tools run unguarded."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from types import SimpleNamespace

from unhang.core.problems import UnhangError, missing_extra


@contextmanager
def importing(extra: str) -> Iterator[None]:
    """Goes around an adapter's imports from its framework."""
    try:
        yield
    except ImportError as error:
        raise ImportError(f"{error}. {missing_extra(f'The {extra} adapter', extra)}", name=error.name) from error


def require(extra: str, holder: object, *names: str) -> None:
    """Checks for names that are private to the framework, and so may go in any release."""
    for name in names:
        if not hasattr(holder, name):
            owner = getattr(holder, "__name__", type(holder).__name__)
            raise UnhangError(
                f"The {extra} adapter needs {owner}.{name}, which this version of the framework does not have, so it "
                "cannot guard tools. Upgrade unhang, or install the version that its page on frameworks names."
            )


def require_among(extra: str, owner: str, found: Iterable[str], *names: str) -> None:
    """The same for names that are no attributes, such as fields and parameters."""
    require(extra, SimpleNamespace(**dict.fromkeys(found), __name__=owner), *names)
