"""However a framework reshapes the model's arguments, a repeat stays a repeat and a secret stays hidden."""

import uuid
from dataclasses import dataclass, field
from typing import Annotated

import pytest
from pydantic import BaseModel, Field, HttpUrl, PostgresDsn, SecretStr

from tests.integrations.harness.base import MAY_HAVE_HAPPENED, NOT_STARTED, Ask, Script, ask
from unhang.integrations import _schemas

PIN = "zebra771"
TEA, MILK = "http://127.0.0.1/tea", "http://127.0.0.1/milk"


@dataclass
class Line:
    url: HttpUrl
    id: uuid.UUID = field(default_factory=uuid.uuid4)


@dataclass
class RenamedLine:
    id: Annotated[str, Field(alias="lineId")] = field(default_factory=lambda: uuid.uuid4().hex)


Lines, FreshId = list[Line], Annotated[str, Field(alias="orderId", default_factory=lambda: uuid.uuid4().hex)]
CASES = {
    "nested dataclass": (Lines, {"what": [{"url": TEA}]}, {"what": [{"url": MILK}]}),
    "given id": (Lines, *({"what": [{"url": TEA, "id": str(uuid.UUID(int=n))}]} for n in (1, 2))),
    "given under an alias": (RenamedLine, {"what": {"lineId": "1"}}, {"what": {"lineId": "2"}}),
    "parameter with an alias": (FreshId, {}, {"orderId": "7"}),
    "given to that parameter": (FreshId, {"orderId": "7"}, {"orderId": "8"}),
    "set of URLs": (set[HttpUrl], {"what": [TEA]}, {"what": [MILK]}),
    "DSN": (PostgresDsn, {"what": "postgres://127.0.0.1/a"}, {"what": "postgres://127.0.0.1/b"}),
}


@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize("framework", ["pydantic_ai"])  # The others show us the arguments as the model sent them.
async def test_only_an_equal_request_is_a_repeat(harness, guard, case):
    kind, one, another = CASES[case]

    def order(what: kind, note: str = "") -> str:
        raise TimeoutError

    first, repeat, other = (ask("order", **arguments) for arguments in (one, one, another))
    await harness(Script(first, repeat, other), [order], guard).run()
    assert MAY_HAVE_HAPPENED in first.shown
    assert NOT_STARTED in repeat.shown and NOT_STARTED not in other.shown


class Card(BaseModel):
    holder: str
    digits: SecretStr | None = None


async def test_an_argument_whose_type_is_secret_is_hidden(harness, guard):
    def pay(card: Card, pin: SecretStr) -> str:
        """Pays."""
        raise TimeoutError

    await harness(Script(ask("pay", card={"holder": "ann", "digits": PIN[::-1]}, pin=PIN)), [pay], guard).run()
    shown = repr(guard.first("unknown"))
    assert "ann" in shown and PIN not in shown and PIN[::-1] not in shown


@pytest.mark.parametrize("framework", ["pydantic_ai"])
async def test_a_secret_may_be_named_by_its_alias(harness, guard_with):
    def pay(code: Annotated[str, Field(alias="pinCode")], holder: str) -> str:
        raise TimeoutError(f"no answer for {code}")

    guard = guard_with(pay={"secret_args": ["pinCode"]})
    await harness(Script(ask("pay", pinCode=PIN, holder="ann")), [pay], guard).run()
    shown = repr(guard.first("unknown"))
    assert "ann" in shown and PIN not in shown


@pytest.mark.parametrize("framework", ["openai_agents"])  # The others reject it before we see it.
async def test_a_secret_in_broken_json_is_hidden(harness, guard_with):
    def pay(pin: str) -> str:
        return "paid"

    guard = guard_with(pay={"secret_args": ["pin"]})
    await harness(Script(Ask("pay", f'{{"pin": "{PIN}", ')), [pay], guard).run()
    assert PIN not in repr(guard.first("failed"))


async def test_a_tools_schema_is_searched_once(harness, guard, monkeypatch):
    searched, search = [], _schemas._secret_names
    monkeypatch.setattr(_schemas, "_secret_names", lambda schema: searched.append(schema) or search(schema))

    def pay(cents: int) -> str:
        """Pays."""
        return "paid"

    calls = [ask("pay", cents=cents) for cents in range(3)]
    await harness(Script(*calls), [pay], guard).run()
    assert [call.shown for call in calls] == ["paid"] * 3 and len(searched) <= 1
