"""The one thread that takes the samples that probes ask for."""

import time
from collections import deque

from unhang.core.diagnosis import Diagnosis, Verdict
from unhang.diagnosis.inside import Moment, Series
from unhang.diagnosis.probe import Probe, Requests, log

BATCH = 200  # probes that share one look at the stacks and the socket table
MIN_GAP = 0.02  # seconds between two samples of one target, when requests have piled up
MAX_TURN = 0.0005  # seconds of work before the GIL is handed back
REST = 0.0001
CROWD = 20  # calls of one batch, past which sampling gives way to callers whose deadlines are passing
LONG_REST = 0.01


def serve(requests: Requests) -> None:
    lack_stacks: deque[Probe] = deque(maxlen=BATCH)
    while True:
        requests.arrived.clear()  # before the look at the queue, so that no request is missed
        if requests.queue:
            lack_stacks += _sample_batch(requests)
        elif lack_stacks:  # a worker may be slow to answer, so counters always go first
            _add_stack(lack_stacks.popleft())
        else:
            requests.arrived.wait()


def _sample_batch(requests: Requests) -> list[Probe]:
    """Serves the oldest requests, and returns the probes that now lack only their worker's stack."""
    queue, moment = requests.queue, Moment()
    size = min(BATCH, len(queue))
    lack_stacks = []
    sampled = False
    rested = time.monotonic()
    for _ in range(size):
        probe = queue.popleft()
        if probe.dropped:
            continue
        series = probe.state if isinstance(probe.state, Series) else Series(probe.target)
        if moment.began - series.sampled_at < MIN_GAP:
            queue.append(probe)
            continue
        _sample(probe, series, moment)
        sampled = True
        if series.lacks_stack:
            lack_stacks.append(probe)
        if time.monotonic() - rested > MAX_TURN:
            # Otherwise every caller that wakes at its deadline would wait out a whole switch interval of ours.
            time.sleep(REST)
            if size > CROWD and time.monotonic() - requests.last_verdict_at < LONG_REST:
                time.sleep(LONG_REST)
            rested = time.monotonic()
    if queue and not sampled:
        time.sleep(MIN_GAP / 4)
    return lack_stacks


def _sample(probe: Probe, series: Series, moment: Moment) -> None:
    probe.state = series
    try:
        probe.latest = series.sample(moment)
    except Exception as error:  # one odd target must not end sampling for all the others
        log.debug("Could not sample a call.", exc_info=True)
        summary = f"cause not known: sampling raised {type(error).__name__}"
        probe.latest = Diagnosis(Verdict.INCONCLUSIVE, summary=summary)


def _add_stack(probe: Probe) -> None:
    series = probe.state
    if isinstance(series, Series):
        try:
            probe.latest = series.add_stack()
        except Exception:  # the verdict stands without the line
            log.debug("Could not get a worker's stack.", exc_info=True)
