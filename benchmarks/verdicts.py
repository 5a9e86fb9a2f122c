"""The verdict on each program in hangs.py, beside the rule "three equal stacks mean blocked".

Exits with 1 if a verdict is wrong.  Usage: verdicts.py [BUDGET]
"""

import contextlib
import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import msgspec
from hangs import HANGS, set_stage

import unhang
from unhang.core.diagnosis import Diagnosis

PROGRAM = Path(__file__).with_name("hangs.py")
INTERVAL = 0.25


@contextlib.contextmanager
def running(*command):
    with subprocess.Popen(command, stdout=subprocess.PIPE, start_new_session=True) as process:
        try:
            yield process
        finally:
            os.killpg(process.pid, signal.SIGKILL)


def inside(name, stage, budget):
    with running(sys.executable, PROGRAM, name, json.dumps(stage), str(budget), HANGS[name].isolation) as process:
        return msgspec.json.decode(process.stdout.readline(), type=Diagnosis)


def outside(name, stage):
    with running(sys.executable, PROGRAM, name, json.dumps(stage)) as process:
        process.stdout.readline()
        time.sleep(INTERVAL)
        return unhang.diagnose(process.pid, INTERVAL)


def diagnose_all(stage, budget):
    return {name: [inside(name, stage, budget), outside(name, stage)] for name in HANGS}


def equal_stacks_rule(diagnosis):
    stacks = [sample.threads[0].stack for sample in diagnosis.samples]
    if not all(stacks):
        return "no stacks"
    return "blocked" if len(set(stacks)) == 1 else "not blocked"


def is_wrong(hang, diagnosis):
    right = diagnosis.verdict == hang.verdict and hang.waiting_on in (diagnosis.waiting_on or "")
    return not right and diagnosis.verdict != "inconclusive"


def cell(verdict, wrong):
    return f"**{verdict}** (wrong)" if wrong else verdict


def main(budget=1.0):
    with tempfile.TemporaryDirectory() as directory, set_stage(directory) as stage, contextlib.ExitStack() as load:
        quiet = diagnose_all(stage, float(budget))
        for _ in os.sched_getaffinity(0):
            load.enter_context(running("sh", "-c", "while :; do :; done"))
        busy = diagnose_all(stage, float(budget))

    print("| program | it is | equal stacks say | in the guard | from outside | in the guard, busy | outside, busy |")
    print("|---|---|---|---|---|---|---|")
    wrong = 0
    for name, hang in HANGS.items():
        diagnoses = quiet[name] + busy[name]
        rule = equal_stacks_rule(quiet[name][1])
        cells = [cell(rule, (rule == "blocked") != (hang.verdict == "blocked"))]
        cells += [cell(each.verdict, is_wrong(hang, each)) for each in diagnoses]
        print(f"| {name.replace('_', ' ')} | {hang.verdict} | {' | '.join(cells)} |")
        for each in diagnoses:
            wrong += is_wrong(hang, each)
            if is_wrong(hang, each) or each.verdict == "inconclusive":
                print(f"{name}: {each.summary}", file=sys.stderr)
    return 1 if wrong else 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
