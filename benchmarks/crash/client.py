"""An honest but hasty client. It wants one write done, and repeats it until it is told that it has been."""

import asyncio
import random
import time

from benchmarks.crash.history import BUDGET, GIVE_UP, GRACE, VALID_IN_A_PROGRAM, VALID_IN_A_SERVER, Call, Cancel, Fate
from unhang import UnhangError

NO_TROUBLE = Fate()
SILENCE = Fate(reply="none", after=5.0)


def draw_fate(dice, *, may_outlast_grace):
    chance = dice.random()
    if chance < 0.3:
        return _draw_trouble(dice)
    if chance < 0.34:
        return Fate(reply="lost commit")
    if chance < 0.38 and may_outlast_grace:  # It waits behind a lock, while `verify` and people say "not done".
        return Fate(before=round(BUDGET + GRACE + dice.uniform(0, 0.8), 4), reply=dice.choice(["receipt", "reset"]))
    return NO_TROUBLE


def _draw_trouble(dice):
    around_deadline = BUDGET + dice.uniform(-0.01, 0.01)
    moments = [dice.uniform(0.001, 0.05), around_deadline, dice.uniform(BUDGET, BUDGET + 1.5 * GRACE)]
    moment = round(dice.choice(moments), 4)
    troubles = [
        Fate(before=moment),
        Fate(after=moment),
        Fate(reply="none", after=moment),
        Fate(reply="rejection", after=dice.choice([0.0, moment])),
        Fate(reply="reset"),
        Fate(reply="reset", before=dice.uniform(BUDGET, VALID_IN_A_SERVER)),
        Fate(reply="reset", arrives=False),
        Fate(reply="none", after=SILENCE.after, arrives=dice.random() < 0.5),
    ]
    return dice.choice(troubles)


def draw_cancel(dice):
    if dice.random() > 0.15:
        return None
    aimed = dice.random() < 0.5
    return Cancel(dice.choice([0.0, dice.uniform(0, 0.003 if aimed else 0.02)]), aimed)


class Client:
    def __init__(self, world, operation):
        self._world, self._operation = world, operation
        self._dice = dice = random.Random(f"{world.seed}/{operation}")
        self._tool = dice.choice(world.cluster.kind.tools)
        self._named_run = dice.random() < 0.2
        self._has_id = world.cluster.kind.takes_ids and dice.random() < 0.25
        self._node = None
        self._must_stay = self._misled_the_guard = False
        self._never_ran = set()
        self._look_after = 0.0
        self._repeat_twice = False
        self._resolving = None

    async def run(self):
        give_up = time.monotonic() + GIVE_UP
        for delivery in range(self._dice.choice([1, 2, 3]) if self._has_id else 1):
            if self._misled_the_guard:
                break
            if delivery:
                self._world.events["a task that was done was delivered again"] += 1
            if not await self._finish(give_up):
                self._world.spool.part_for(self._operation).unfinished.append(self._operation)
                break
        if self._resolving:
            await self._resolving

    async def _finish(self, give_up):
        while not await self._try():
            if time.monotonic() > give_up:
                return False
        return True

    async def _try(self):
        """Whether the client now knows that the work is done."""
        if self._must_stay and self._node.killed:
            self._must_stay = False
            if await self._was_answered_unheard(self._node):
                return True
        plans = self._plan()
        calling = [node.call(calls) for node, calls in plans]
        results = await asyncio.gather(*calling) if len(calling) > 1 else [await calling[0]]
        attempts = [attempt for result in results for attempt in result]
        self._world.note(attempts)
        if any(attempt.answer.done for attempt in attempts):
            return True
        self._never_ran |= {each.call.number for each in attempts if each.answer.status in ("refused", "failed")}
        for (node, calls), result in zip(plans, results, strict=True):
            if not node.confirms_cancel:
                # Only this proxy has heard of the cancel. And if it dies, its server may outlive it for a moment.
                self._must_stay |= result[0].answer.status == "cancelled"
                self._look_after = calls[-1].expires if node.killed or self._must_stay else self._look_after
            if await self._react(node, result[-1].answer):
                return True
        return False

    def _plan(self):
        live, dice = self._world.cluster.live, self._dice
        if self._repeat_twice:
            # Neither can be answered ok, so whichever comes second is a repeat too.
            self._repeat_twice = False
            self._world.events["two processes repeated a call at once"] += 1
            return [(node, [self._new_call(SILENCE, None)]) for node in dice.sample(live, 2)]
        if self._has_id and dice.random() < 0.3:
            self._world.events["a task was delivered to two processes at once"] += 1
            return [(node, [self._new_call(self._draw_fate(), None)]) for node in dice.sample(live, 2)]
        if not self._must_stay:
            self._node = dice.choice(live)
        calls = [self._new_call(self._draw_fate(), draw_cancel(dice))]
        if dice.random() < 0.5:
            calls.append(self._new_call(self._draw_fate(), None))
        return [(self._node, calls)]

    def _draw_fate(self):
        return draw_fate(self._dice, may_outlast_grace=self._world.cluster.kind.sees_its_work)

    def _new_call(self, fate, cancel):
        style = self._dice.choice(["sync", "task", "thread"])
        can_cancel = self._named_run or style != "sync"
        valid_for = VALID_IN_A_PROGRAM if self._world.cluster.kind.sees_its_work else VALID_IN_A_SERVER
        number, expires = next(self._world.numbers), time.monotonic() + valid_for
        cancel = cancel if can_cancel else None
        return Call(number, self._operation, self._tool, fate, expires, style, self._named_run, cancel, self._has_id)

    async def _react(self, node, answer):
        if answer.status == "killed":
            return await self._was_answered_unheard(node)
        if answer.status == "refused":
            await asyncio.sleep(self._dice.uniform(0.02, 1.0 if answer.reason == "journal_down" else 0.3))
        if answer.reason == "unsafe_repeat" and (self._tool != "verified" or self._dice.random() < 0.3):
            return await self._check_and_resolve(answer.id)
        return False

    async def _was_answered_unheard(self, node):
        """A guard may answer a caller who dies before it can tell anyone, and to the guard the next call is a new one.

        So the client asks the journal. If a call is open there it repeats blind, and the guard must cope.
        """
        if self._tool == "client_keyed" or self._has_id:
            return False
        await node.process.wait()
        open_calls = await self._world.journal.open_calls(self._operation, after_death_of=node.name)
        if open_calls - self._never_ran or not await self._look():
            return False
        self._world.events["a caller was killed just after its answer"] += 1
        return True

    async def _check_and_resolve(self, call_id):
        """What the refusal asks for. It does not wait for the earlier call to stop: the guard must see to that."""
        if await self._look():
            if self._resolving is None or self._resolving.done():  # This races with the next repeat and its verify.
                self._resolving = asyncio.create_task(self._resolve(call_id, done=True))
            return False
        record = await self._resolve(call_id, done=False)
        if await self._look():  # It took effect between the look and the resolve, which makes that our mistake.
            self._misled_the_guard |= record is not None
            return True
        blocks = record is not None and record.open and record.status == "unknown"
        self._repeat_twice = blocks and self._tool == "plain" and not self._must_stay and self._dice.random() < 0.5
        return False

    async def _resolve(self, call_id, *, done):
        try:
            record = await self._world.journal.resolve(call_id, done=done)
        except UnhangError:  # It is too early, or the journal is down.
            return None
        self._world.events[f"a call was resolved as {'done' if done else 'not done'}"] += 1
        return record

    async def _look(self):
        await asyncio.sleep(self._look_after - time.monotonic())
        return await self._world.ledger.has(self._operation)
