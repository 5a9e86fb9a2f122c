"""A probe never makes its caller wait, and the sampler outlives whatever it meets."""

import os
import subprocess
import threading

import msgspec
import pytest

from tests.diagnosis.probing import in_thread, probed, sample
from tests.support.cli import python
from tests.support.tools import need
from tests.support.waiting import eventually
from unhang.core.targets import ProcessTarget, ThreadTarget
from unhang.diagnosis import Probe, inside, probe


@pytest.fixture
def waiter():
    release = threading.Event()
    with in_thread(release.wait, release.set) as target:
        yield target


@pytest.fixture
def sleeper(start):
    return start("sh", "-c", "echo started; exec sleep 3600").pid


def three_samples(target):
    asked = Probe(target)
    for _ in range(3):
        asked.sample()
    return asked


def test_too_few_samples_are_inconclusive_and_say_so(waiter):
    asked = Probe(waiter)
    assert asked.diagnosis().verdict == "inconclusive"
    assert "no sample" in asked.diagnosis().summary
    sample(asked)
    assert asked.diagnosis().verdict == "inconclusive"
    assert "only one sample" in asked.diagnosis().summary


def test_while_the_sampler_is_stuck_nobody_waits_the_queue_is_bounded_and_drops_count(waiter, sleeper, monkeypatch):
    stuck, release = threading.Event(), threading.Event()
    monkeypatch.setattr(probe, "MAX_QUEUED", 6)
    three_samples(ProcessTarget(sleeper, lambda: stuck.set() or (release.wait(60) and None)))
    assert stuck.wait(20)
    dropped, kept, over = (three_samples(waiter) for _ in range(3))
    dropped.drop()
    assert kept.diagnosis().samples == ()
    release.set()
    eventually(lambda: len(kept.diagnosis().samples) == 3)
    assert dropped.diagnosis().samples == over.diagnosis().samples == ()


def test_a_workers_stack_gives_the_line_and_a_failure_to_get_it_costs_only_that(sleeper):
    broken = three_samples(ProcessTarget(sleeper, lambda: 1 / 0))
    stack = [("/app/mail.py", 12, "send"), (os.__file__, 1, "library")]
    working = three_samples(ProcessTarget(sleeper, lambda: stack))
    assert eventually(lambda: working.diagnosis().where) == "mail.py:12 in send"
    assert len(broken.diagnosis().samples) == 3


def test_a_target_that_is_gone_or_broken_is_inconclusive(waiter):
    with subprocess.Popen(["true"]) as gone:
        pass
    for target in (ProcessTarget(gone.pid), ThreadTarget(1, gone.pid), None):
        asked = Probe(target)
        sample(asked)
        assert asked.diagnosis().verdict == "inconclusive"
    assert probed(waiter).verdict == "blocked"


def test_a_stored_diagnosis_stays_small_and_still_names_the_busy_child(start):
    crowd = start("sh", "-c", "for i in $(seq 20); do sleep 3600 & done; (while :; do :; done) & echo started; wait")
    diagnosis = probed(ProcessTarget(crowd.pid))
    assert diagnosis.verdict == "computing"
    assert "computing" in [part.verdict for part in diagnosis.parts]
    assert len(diagnosis.parts) == len(diagnosis.samples[-1].threads) == inside.MAX_STORED
    assert len(msgspec.json.encode(diagnosis)) < 10_000


def test_the_sampler_starts_with_the_first_request_and_again_after_a_fork():
    source = """
        import os, threading
        from tests.diagnosis.probing import in_thread, probed

        def verdict():
            release = threading.Event()
            with in_thread(release.wait, release.set) as target:
                print(probed(target).verdict, flush=True)

        print(len(os.listdir("/proc/self/task")))
        verdict()
        os.wait() if os.fork() else verdict()
    """
    done = subprocess.run(python(source), capture_output=True, text=True, timeout=60)
    assert done.stdout.split() == ["1", "blocked", "blocked"], done.stderr


def test_a_crowd_larger_than_a_batch_is_served_while_deadlines_pass(waiter):
    probed(waiter)
    crowd = [three_samples(waiter) for _ in range(probe.BATCH + 50)]
    eventually(lambda: all(len(each.diagnosis().samples) == 3 for each in crowd), timeout=60)
    assert {each.diagnosis().verdict for each in crowd} == {"blocked"}


@pytest.mark.parametrize("reads_a_fifo", [True, False])
def test_a_servers_idle_reader_is_not_blamed(reads_a_fifo, start, tmp_path):
    os.mkfifo(fifo := tmp_path / "fifo")
    work = "require('fs').readFile(process.argv[1], () => {})" if reads_a_fifo else "setTimeout(() => {}, 1e6)"
    server = start(need("node/bin/node"), "-e", f"process.stdin.resume(); {work}; console.log('started')", fifo)
    diagnosis = probed(ProcessTarget(server.pid, serves_stdin=True))
    assert diagnosis.verdict == "blocked"
    assert diagnosis.waiting_on == (f"file {fifo}" if reads_a_fifo else None)
    assert ("no thread of the server is busy" in diagnosis.summary) is not reads_a_fifo


def test_a_child_forked_while_the_sampler_loads_can_sample_and_the_switch_interval_is_left_alone():
    source = """
        import os, signal, sys, threading, time
        from unhang.diagnosis import prepare

        loading, usual = threading.Event(), sys.getswitchinterval()

        class SlowDisk:
            def find_spec(self, name, *_):
                if name == "unhang.diagnosis.inside":
                    loading.set()
                    time.sleep(0.2)

        sys.meta_path.insert(0, SlowDisk())
        threading.Thread(target=prepare).start()
        loading.wait()
        assert sys.getswitchinterval() == usual
        if os.fork() == 0:
            signal.alarm(20)
            prepare()
            os._exit(0)
        sys.exit(os.wait()[1] != 0)
    """
    assert subprocess.run(python(source), timeout=60).returncode == 0


def test_a_collection_in_the_middle_of_a_sample_does_not_freeze_the_program():
    """Python 3.11 keeps its list of threads locked while it makes their frames, and a new thread needs that list."""
    source = """
        import gc, sys, threading, time
        from tests.diagnosis.probing import in_thread, sample
        from unhang.diagnosis import Probe, prepare

        def start_threads():
            while not done.is_set():
                thread = threading.Thread(target=time.sleep, args=(0.002,))
                thread.start()
                thread.join()

        def slow_finalizer(*_):
            if threading.current_thread().name == "unhang-sampler":
                time.sleep(0.003 * (sys._getframe(1).f_code.co_name == "_innermost"))

        prepare()
        done = threading.Event()
        gc.callbacks.append(slow_finalizer)
        gc.set_threshold(1, 1000, 1000)
        with in_thread(start_threads, done.set) as target:
            for _ in range(20):
                sample(Probe(target))
    """
    assert subprocess.run(python(source), timeout=30).returncode == 0
