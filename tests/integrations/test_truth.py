"""A model is never told that work was done which was not, nor given the result of other work."""

import threading
import uuid
from typing import Annotated

import pytest
from pydantic import BaseModel, Field, HttpUrl

import unhang
from tests.integrations.harness.base import LATE, MAY_HAVE_HAPPENED, NOT_STARTED, SHORT, Script, ask
from tests.support.waiting import eventually


async def test_a_tool_that_returns_nothing_when_told_to_stop_has_not_succeeded(harness, guard_with):
    def send(to: str) -> None:
        """Gives up when it is told to."""
        stop = threading.Event()
        unhang.current().on_cancel(stop.set)
        stop.wait()

    guard, repeat = guard_with(send={"budget": SHORT, "grace": 0}), ask("send", to="ann")
    agent = harness(Script(ask("send", to="ann"), None, repeat), [send], guard)
    await agent.run()
    eventually(lambda: not guard.engine.driver.running)
    await agent.run()

    assert NOT_STARTED in repeat.shown and LATE not in repeat.shown


class Office:
    def __init__(self, name, mailer):
        self.name, self.mailer = name, mailer

    def send(self, to: str) -> str:
        """Sends a mail."""
        return self.mailer.tool()(f"{to} from {self.name}")

    def as_closure(self):
        def send(to: str) -> str:
            """Sends a mail."""
            return self.send(to)

        return send


@pytest.mark.parametrize("form", ["closure", "method"])
async def test_a_namesake_does_not_get_another_tools_late_result(harness, guard, mailer, form):
    def agent(office, call):
        tools = Office(office, mailer)
        return harness(Script(call), [tools.as_closure() if form == "closure" else tools.send], guard, name=office)

    namesake = ask("send", to="ann")
    with guard.agent("desk", run="ticket-42"):
        await agent("paris", ask("send", to="ann")).run()
        mailer.release()
        await agent("oslo", namesake).run()

    assert NOT_STARTED in namesake.shown and "paris" not in namesake.shown


@pytest.mark.parametrize("framework", ["strands", "langchain", "adk"])  # The others reject the extra argument.
async def test_a_key_that_the_tool_does_not_take_licenses_no_repeat(harness, guard_with):
    charges = []

    def charge(cents: int) -> str:
        """Charges a card."""
        charges.append(cents)
        raise TimeoutError

    first, repeat = (ask("charge", cents=5, key="made up") for _ in range(2))
    await harness(Script(first, repeat), [charge], guard_with(charge={"key_arg": "key"})).run()
    assert MAY_HAVE_HAPPENED in first.shown and charges == [5]


class Line(BaseModel):
    url: HttpUrl
    id: uuid.UUID = Field(default_factory=uuid.uuid4)


@pytest.mark.parametrize("shape", ["lone", "nested", "flat"])
@pytest.mark.parametrize("framework", ["pydantic_ai"])  # The others show us the arguments as the model sent them.
async def test_what_validation_makes_of_the_arguments_does_not_decide_what_is_a_repeat(harness, guard, shape):
    ordered = []

    def lone(line: Line) -> str:
        """Orders one line."""
        ordered.append(line.url.path)
        raise TimeoutError

    def nested(lines: list[Line], note: str = "") -> str:
        """Orders the first line."""
        return lone(lines[0])

    def flat(url: HttpUrl, id: Annotated[uuid.UUID, Field(default_factory=uuid.uuid4)]) -> str:
        """Orders one line."""
        return lone(Line(url=url, id=id))

    lines = [{"url": f"http://127.0.0.1/{name}"} for name in ("tea", "tea", "milk")]
    calls = [ask(shape, lines=[line]) if shape == "nested" else ask(shape, **line) for line in lines]
    await harness(Script(*calls), [lone, nested, flat], guard).run()
    assert ordered == ["/tea", "/milk"]


async def test_two_parallel_repeats_are_both_answered(harness, guard_with, mailer):
    kinds = []

    def release_once_both_wait(event):
        kinds.append(event.kind)
        if kinds.count("joined") == 2:
            mailer.release()

    guard, repeats = guard_with(send={"budget": 2 * SHORT}), [ask("send", to="ann") for _ in range(2)]
    guard.subscribe(release_once_both_wait)
    await harness(Script(ask("send", to="ann"), repeats), [mailer.tool()], guard).run()
    assert all(LATE in (repeat.shown or "") for repeat in repeats) and mailer.sent == ["ann"]
