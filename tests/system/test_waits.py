"""record --wall and --off-cpu: each thread's samples add up to the time for which it was a target."""

from collections import Counter
from pathlib import Path

import pytest
from harness import events, snag, wait_until
from threads import wait_for_state

pytestmark = pytest.mark.usefixtures("bpf")


@pytest.fixture
def sleeper(start_ready):
    def make():
        process = start_ready("/usr/bin/python3", "-c", "print('ready', flush=True); input()")
        wait_for_state(process.pid, "S")
        return process.pid

    return make


def seconds_by(field):
    sums = Counter()
    for sample in events(snag("report", "--format", "json").stdout, "sample"):
        sums[sample[field]] += sample["weight"] / 1e9
    return sums


def test_the_waits_of_all_processes_begin_with_the_run(sleeper):
    pids = [sleeper() for _ in range(3)]
    snag("record", "--wall", "-d", 0.3, "-p", ",".join(map(str, pids)))
    seconds = seconds_by("pid")
    assert set(seconds) == set(pids) and len(set(seconds.values())) == 1 and seconds[pids[0]] > 0.2


def test_a_command_beside_a_cgroup_only_sets_the_length_of_the_run(sleeper, cgroup):
    pid = sleeper()
    cgroup.add(pid)
    snag("record", "--wall", "--cgroup", cgroup.folder, "--", "sh", "-c", "sleep 0.3; exit 3", status=3)
    seconds = seconds_by("pid")
    assert set(seconds) == {pid} and seconds[pid] >= 0.3


def test_a_process_that_joins_a_cgroup_in_its_sleep(sleeper, cgroup, attach):
    pid = sleeper()
    recorder = attach("record", "--off-cpu", "--rotate", 0.1, "-o", "waits.folded", "--cgroup", cgroup.folder)
    cgroup.add(pid)
    wait_until(lambda: any("python3;" in file.read_text() for file in Path().glob("waits.*")), "its wait")
    recorder.interrupt()


TAKING_TURNS = """
import os, socket
os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
os.sched_setscheduler(0, os.SCHED_FIFO, os.sched_param(1))  # So that no other process runs between the two.
ends = socket.socketpair()
own = ends[os.fork() == 0]
for _ in range(300): own.send(b"x"), own.recv(1)
"""


def test_at_a_switch_one_wait_ends_as_the_other_begins():
    # Any gap between the two would be counted twice: as a wait, and as a tick of the timer.
    snag("record", "--off-cpu", "--", "/usr/bin/python3", "-c", TAKING_TURNS)
    waits = events(snag("report", "--format", "json").stdout, "sample")
    assert len({wait["time_ns"] for wait in waits} & {wait["time_ns"] - wait["weight"] for wait in waits}) > 50
