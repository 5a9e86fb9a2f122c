import math
from itertools import pairwise

from hypothesis import given
from hypothesis import strategies as st

from unhang.alerts import rules
from unhang.alerts.rules import Finding, Storm, Tally
from unhang.config import AlertSettings

MINUTE, HOUR = 60, 3600
DEFAULTS = AlertSettings()


def findings(moments, settings=DEFAULTS):
    """When alerts go out for one tool, and what they say, in a process that lives on."""
    tally, found = Tally(), []

    def look(now):
        nonlocal tally
        tally, finding = rules.take_finding(tally, now, settings)
        if finding:
            found.append((now, finding))

    for moment in (*moments, math.inf):
        if tally.due is not None and tally.due <= moment:
            look(tally.due)
        if moment < math.inf:
            tally = rules.count_timeout(tally, moment, settings)
            look(moment)
    return found


def counts(moments, settings=DEFAULTS):
    return [(moment, finding.count) for moment, finding in findings(moments, settings)]


def test_the_third_timeout_within_the_window_alerts():
    assert counts([0, 1]) == []
    assert counts([0, 300, 601]) == []
    assert counts([0, 300, 601, 602]) == [(602, 3)]


def test_the_count_starts_again_after_an_alert():
    assert counts(range(5)) == [(2, 3)]
    assert counts(range(7), AlertSettings(cooldown=0)) == [(2, 3), (5, 3)]


def test_alerts_in_a_cooldown_are_rolled_into_one_with_the_true_count():
    assert counts(range(100)) == [(2, 3), (302, 97)]


def test_the_cooldown_doubles_up_to_six_hours():
    cooldowns = [finding.cooldown / MINUTE for _, finding in findings(range(0, 20 * HOUR, 30))]
    assert cooldowns[:9] == [5, 10, 20, 40, 80, 160, 320, 360, 360]


def test_a_longer_cooldown_of_the_users_is_kept():
    found = findings(range(0, 20 * HOUR, 30), AlertSettings(cooldown=8 * HOUR))
    assert {finding.cooldown for _, finding in found} == {8 * HOUR}


def test_a_quiet_spell_ends_the_doubling():
    found = findings([*range(10), HOUR, HOUR + 1, HOUR + 2])
    assert [(finding.count, finding.cooldown) for _, finding in found] == [(3, 300), (7, 600), (3, 300)]


@given(st.lists(st.integers(0, 100), max_size=200), st.integers(1, 5), st.sampled_from([0, 1, 300, HOUR]))
def test_no_timeout_is_lost_or_told_twice_and_no_cooldown_is_broken(gaps, threshold, cooldown):
    moments = [sum(gaps[: index + 1]) for index in range(len(gaps))]
    found = findings(moments, AlertSettings(threshold=threshold, cooldown=cooldown))
    assert 0 <= len(moments) - sum(finding.count for _, finding in found) < threshold
    for (earlier, finding), (later, _) in pairwise(found):
        assert later - earlier >= finding.cooldown


def told(events):
    """The counts of the alerts that a person gets for these (moment, tool, finding)."""
    storm, alerts = Storm(), []
    for moment, tool, finding in (*sorted(events, key=lambda event: event[0]), (math.inf, None, None)):
        if storm.due is not None and storm.due <= moment:
            storm, digest = rules.take_digest(storm, storm.due)
            alerts.append(digest)
        if tool:
            storm, alone = rules.route(storm, tool, finding, moment, DEFAULTS)
            alerts += [(tool, finding.count)] if alone else []
    return alerts


def all_night(tools, stagger):
    return [
        (moment, f"tool{number}", finding)
        for number in range(tools)
        for moment, finding in findings(range(number * stagger, 8 * HOUR, 60))
    ]


def test_fifty_tools_that_hang_all_night_make_about_as_many_alerts_as_one():
    assert len(told(all_night(1, 0))) == 8
    for stagger in (0, 1, 10):
        events = all_night(50, stagger)
        alerts = told(events)
        assert len(alerts) <= 14
        total = sum(sum(alert.values()) if isinstance(alert, dict) else alert[1] for alert in alerts)
        assert total == sum(finding.count for *_, finding in events)


def test_a_new_tool_is_not_made_to_wait_for_an_old_storm():
    assert ("mail", 3) in told([*all_night(50, 0), (4 * HOUR, "mail", Finding(3, 600, 0, 300))])


def test_a_storm_of_any_size_is_bounded_and_fully_counted():
    *alone, digest = told([(0, f"tool{number}", Finding(3, 600, 0, 300)) for number in range(1500)])
    assert len(alone) == rules.FIRST_FEW
    assert len(digest) == rules.MOST_TOOLS + 1
    assert sum(digest.values()) == 3 * (1500 - rules.FIRST_FEW)
