"""The rules, on made-up samples."""

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from unhang.core.diagnosis import Diagnosis, Frame, Sample, ThreadSample, Wait
from unhang.diagnosis.stacks import is_own_code
from unhang.diagnosis.verdict import judge

SOCKET, SLEEP = Wait("socket", "db:5432", moved=0), Wait("sleep", timeout=60)


def thread(wait=None, cpu=0.0, wakeups=0, **more):
    return ThreadSample(1, 1, running=wait is None, wait=wait, cpu=cpu, wakeups=wakeups, **more)


def verdict(*threads, gap=1.0):
    return judge([Sample(index * gap, (each,)) for index, each in enumerate(threads)], keep=8).verdict


@given(st.floats(0.02, 1))
def test_a_spinner_computes_however_little_of_the_machine_it_gets(share):
    assert verdict(*(thread(cpu=share * n, queued=(1 - share) * n, wakeups=n) for n in range(3))) == "computing"


@given(st.floats(0, 0.9))
def test_a_poller_polls_however_long_it_queues_for_a_cpu(queued):
    assert verdict(*(thread(SLEEP, cpu=0.003 * n, queued=queued * n, wakeups=20 * n) for n in range(3))) == "polling"


def test_a_thread_that_never_got_a_cpu_is_inconclusive():
    assert verdict(thread(), thread(), thread()) == "inconclusive"


def test_work_that_was_over_before_the_hang_does_not_count():
    assert verdict(thread(), thread(SOCKET, cpu=0.9, wakeups=1), thread(SOCKET, cpu=0.9, wakeups=1)) == "blocked"


def test_one_step_from_a_sleep_to_a_socket_is_not_polling():
    assert verdict(thread(SLEEP), thread(SLEEP), thread(SOCKET, wakeups=1)) == "inconclusive"


def test_one_step_from_a_lock_to_another_is_not_polling():
    lock = Wait("lock")
    assert verdict(thread(lock), thread(lock, wakeups=1), thread(lock, wakeups=1)) == "blocked"


def test_a_pause_in_a_trickle_is_not_called_blocked_on_a_glimpse():
    paused = thread(Wait("socket", moved=10, silent_for=0.12))
    assert verdict(paused, paused, paused, gap=0.045) == "inconclusive"


waits = st.builds(
    Wait,
    kind=st.sampled_from(["socket", "pipe", "lock", "child", "sleep", "GIL", "thread", "event loop", "stopped"]),
    moved=st.none() | st.integers(0, 2),
    timeout=st.none() | st.floats(0, 5),
    child=st.integers(0, 3),
)
threads = st.builds(
    ThreadSample,
    pid=st.integers(1, 3),
    tid=st.integers(1, 3),
    parent=st.integers(1, 3),
    running=st.booleans(),
    wait=st.none() | waits,
    cpu=st.none() | st.floats(0, 0.01),
    wakeups=st.none() | st.integers(0, 5),
    stack=st.sampled_from([(), (Frame("app.py", 1, "f"),), (Frame("/lib/python3.11/threading.py", 1, "join"),)]),
)


@given(st.lists(st.lists(threads, max_size=6), min_size=1, max_size=3))
def test_any_samples_give_a_diagnosis_that_can_be_stored_and_inconclusive_says_why(groups):
    diagnosis = judge([Sample(float(at), tuple(group)) for at, group in enumerate(groups)], keep=3)
    assert diagnosis.summary.startswith(
        "cause not known: " if diagnosis.verdict == "inconclusive" else diagnosis.verdict
    )
    assert len(diagnosis.parts) <= 3
    assert msgspec.json.decode(msgspec.json.encode(diagnosis), type=Diagnosis) == diagnosis


@pytest.mark.parametrize(
    ("file", "own"),
    [
        ("/srv/app/mail.py", True),
        ("<string>", True),
        (judge.__code__.co_filename, False),
        (msgspec.__file__, False),
        ("/usr/lib/python3.13/socket.py", False),
        ("/usr/lib/python3/dist-packages/requests/api.py", False),
        ("C:\\env\\Lib\\site-packages\\httpx\\_api.py", False),
        ("<frozen runpy>", False),
    ],
)
def test_libraries_are_not_the_users_own_code(file, own):
    assert is_own_code(file) is own
