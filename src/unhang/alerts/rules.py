"""When timeouts deserve an alert. No I/O and no clock: each function takes a state and gives the next."""

from msgspec import Struct
from msgspec.structs import replace

from unhang.config import AlertSettings

LONGEST_COOLDOWN = 6 * 3600.0
FIRST_FEW = 3  # Tools that get an alert of their own within one window.
GATHERING = 10.0  # How long a digest waits for more tools.
MOST_TOOLS = 1000  # Named in one storm.
OTHERS = "…"  # Stands for the tools past that.


class Tally(Struct, frozen=True, omit_defaults=True):
    """The timeouts of one tool."""

    recent: tuple[float, ...] = ()  # Those that count toward the threshold.
    unreported: int = 0
    owed: bool = False  # The threshold was reached, and the alert is not out yet.
    alerted: float = 0.0
    cooldown: float = 0.0  # The one that began at `alerted`.

    @property
    def quiet_until(self) -> float:
        return self.alerted + self.cooldown

    @property
    def due(self) -> float | None:
        return self.quiet_until if self.owed else None


class Finding(Struct, frozen=True):
    """An alert that is due for one tool."""

    count: int
    span: float  # The timeouts fell within this long.
    waited: float  # The cooldown before it, if the tool has gone on hanging since its last alert; otherwise 0.
    cooldown: float  # The one that begins now.


def count_timeout(tally: Tally, moment: float, settings: AlertSettings) -> Tally:
    if tally.owed:
        return replace(tally, unreported=tally.unreported + 1)
    recent = (*(earlier for earlier in tally.recent if moment - earlier <= settings.window), moment)
    # Timeouts that have left the window are still told of, as long as the tool has not had a quiet spell.
    unreported = tally.unreported + 1 if _goes_on(tally, moment, settings) else len(recent)
    return replace(tally, recent=recent, unreported=unreported, owed=len(recent) >= settings.threshold)


def take_finding(tally: Tally, now: float, settings: AlertSettings) -> tuple[Tally, Finding | None]:
    """The alert that is due by now, if any. With it the count starts again."""
    if not tally.owed or (tally.cooldown and now < tally.quiet_until):
        return tally, None
    if _goes_on(tally, tally.recent[-1], settings):
        cooldown = max(min(2 * tally.cooldown, LONGEST_COOLDOWN), settings.cooldown)
        finding = Finding(tally.unreported, now - tally.alerted, tally.cooldown, cooldown)
    else:
        finding = Finding(tally.unreported, settings.window, 0.0, settings.cooldown)
    return Tally(alerted=now, cooldown=finding.cooldown), finding


def _goes_on(tally: Tally, moment: float, settings: AlertSettings) -> bool:
    return bool(settings.cooldown and tally.cooldown) and moment <= tally.quiet_until + settings.window


class Storm(Struct, frozen=True, omit_defaults=True):
    """The alerts of all tools together."""

    alone: dict[str, float] = {}  # When tools last got an alert of their own.
    members: frozenset[str] = frozenset()  # Tools that hang together: their later alerts join digests too.
    gathered: dict[str, int] = {}  # The next digest: the timeouts of each tool.
    not_before: float = 0.0
    gathering_until: float = 0.0
    last_digest: float | None = None

    @property
    def due(self) -> float | None:
        return max(self.not_before, self.gathering_until) if self.gathered else None


def route(storm: Storm, tool: str, finding: Finding, now: float, settings: AlertSettings) -> tuple[Storm, bool]:
    """True if the finding gets an alert of its own. Otherwise it has joined the next digest."""
    alone = {name: moment for name, moment in storm.alone.items() if now - moment <= settings.window}
    in_storm = bool(finding.waited) and tool in storm.members
    if not in_storm and (tool in alone or len(alone) < FIRST_FEW):
        return replace(storm, alone=alone | {tool: now}, members=storm.members - {tool}), True

    members = storm.members | {tool} | (frozenset() if in_storm else frozenset(alone))
    name = tool if tool in storm.gathered or len(storm.gathered) < MOST_TOOLS else OTHERS
    # Digests grow as far apart as their tools' own alerts would have.
    not_before = now if storm.last_digest is None else storm.last_digest + (finding.waited or settings.cooldown)
    return replace(
        storm,
        alone=alone,
        members=members if len(members) <= MOST_TOOLS else frozenset([tool, *alone]),
        gathered=storm.gathered | {name: storm.gathered.get(name, 0) + finding.count},
        not_before=min(storm.not_before, not_before) if storm.gathered else not_before,
        gathering_until=storm.gathering_until if storm.gathered else now + GATHERING,
    ), False


def take_digest(storm: Storm, now: float, *, hurry: bool = False) -> tuple[Storm, dict[str, int]]:
    """The digest that is due by now, or an empty one. A process that is ending cannot wait for more tools."""
    if storm.due is None or now < (storm.not_before if hurry else storm.due):
        return storm, {}
    return replace(storm, gathered={}, last_digest=now), storm.gathered
