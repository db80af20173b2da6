"""snag stack, judged by eu-stack."""

import re
import signal
import subprocess
from pathlib import Path

import pytest
import threads
from harness import events, functions, run, snag, wait_until
from threads import EPOLL_PWAIT, EPOLL_WAIT, FUTEX, READ


def start_parked(start, *command):
    target = start(*command)
    assert target.read_line() == "ready"
    for tid in threads.tids(target.pid):
        threads.wait_in_system_call(tid, READ, FUTEX, EPOLL_WAIT, EPOLL_PWAIT)
    return target


@pytest.fixture
def parked(start, build, bpf):
    return start_parked(start, build("stops/parked.c", "-O2", "-g"))


def stacks(*arguments):
    return events(snag("stack", "--json", *arguments).stdout, "stack")


def addresses_by_snag(pid):
    return {
        event["tid"]: [int(frame["address"], 16) for frame in event["stack"] if "language" not in frame]
        for event in stacks("--no-lines", "-p", pid)
    }


def addresses_by_elfutils(pid):
    parts = re.split(r"^TID (\d+):$", run("eu-stack", "-q", "-n", "0", "-p", pid).stdout, flags=re.M)
    return {
        int(tid): [int(address, 16) for address in re.findall(r"^#\d+\s+(0x\w+)", frames, re.M)]
        for tid, frames in zip(parts[1::2], parts[2::2])
    }


def test_deep_and_alternate_stacks_agree_with_eu_stack(parked):
    ours = addresses_by_snag(parked.pid)
    assert len(ours) == 3 and max(map(len, ours.values())) > 300
    assert ours == addresses_by_elfutils(parked.pid)


@pytest.mark.parametrize(
    "command",
    [
        ("/usr/bin/python3", "-c", "print('ready', flush=True); input()"),
        ("node", "-e", "console.log('ready'); process.stdin.resume()"),
    ],
    ids=["python3", "node"],
)
def test_real_programs_agree_with_eu_stack(start, bpf, command):
    target = start_parked(start, *command)
    # A runtime may still wake for a timer of its own between the two looks.
    attempts = [(addresses_by_snag(target.pid), addresses_by_elfutils(target.pid)) for _ in range(3)]
    ours, theirs = next((pair for pair in attempts if pair[0] == pair[1]), attempts[-1])
    assert ours == theirs


def test_names_lines_and_no_interruption(parked):
    main, deep, handler = stacks("-p", parked.pid)
    assert (main["pid"], main["tid"], main["comm"]) == (parked.pid, parked.pid, "parked")
    assert next(frame for frame in main["stack"] if frame["function"] == "main")["file"].endswith("parked.c")
    assert functions(deep).count("descend") == 301
    assert {"on_signal", "in_handler"} <= set(functions(handler))
    assert "#0" in snag("stack", "-p", parked.pid).stdout
    assert threads.is_untouched(parked.pid)
    assert parked.finish().stdout == "0 interruptions\n"


def test_one_thread(parked):
    tid = threads.tids(parked.pid)[1]
    assert [event["tid"] for event in stacks("-t", tid)] == [tid]


def test_a_stopped_process_stays_stopped(parked):
    def is_stopped():
        return all(threads.status(tid, "State") == "T" for tid in threads.tids(parked.pid))

    parked.popen.send_signal(signal.SIGSTOP)
    wait_until(is_stopped, "the stop")
    assert len(stacks("-p", parked.pid)) == 3
    wait_until(is_stopped, "the stop to hold")
    parked.finish(send_signal=signal.SIGCONT)


def test_it_works_under_another_debugger(start, parked):
    alone = addresses_by_snag(parked.pid)
    start("gdb", "-nx", "-q", "--readnever", "-p", parked.pid, stdout=subprocess.DEVNULL)
    wait_until(lambda: all(threads.status(tid, "State") == "t" for tid in threads.tids(parked.pid)), "gdb")
    assert addresses_by_snag(parked.pid) == alone
    assert {event["state"] for event in stacks("-p", parked.pid)} == {"traced"}


def test_state_system_call_and_kernel_frames_are_those_of_proc(parked):
    for event, call in zip(stacks("-p", parked.pid), ["read", "epoll_wait", "epoll_wait"], strict=True):
        theirs = re.findall(r"\] ([\w.]+)\+", Path(f"/proc/{event['tid']}/stack").read_text())
        assert (event["state"], event["syscall"], event["frozen_ns"]) == ("sleeping", call, 0)
        # Some functions have several names.
        ours = [frame["function"] for frame in event["kernel_stack"]]
        assert len(ours) == len(theirs) > 2 and ours[-2:] == theirs[-2:]


def test_no_thread_is_woken(parked):
    def sleeps():
        return [threads.status(tid, "voluntary_ctxt_switches") for tid in threads.tids(parked.pid)]

    before = sleeps()
    assert len(stacks("-p", parked.pid)) == 3 and sleeps() == before


def test_a_thread_in_uninterruptible_sleep(start_ready, build, bpf):
    target = start_ready(build("stops/served.c", "-g", "-O0"))
    target.send("vfork")
    threads.wait_for_state(target.pid, "D")
    (event,) = stacks("-p", target.pid)
    assert (event["state"], event["syscall"]) == ("uninterruptible", "vfork")
    assert "vfork" in functions(event)[0]


def test_a_running_thread_has_a_whole_stack(puppet, bpf):
    target = puppet()
    target.process.send("spin 100000")
    threads.wait_for_state(target.pid, "R")
    for _ in range(5):
        (event,) = stacks("-p", target.pid)
        assert event["state"] == "running" and "spin" in functions(event) and functions(event)[-1] == "_start"


def test_threads_at_one_place_share_an_entry(start_ready, build, bpf):
    target = start_ready(build("stops/crowd.c", "-O2"), 300)
    main, *workers = threads.tids(target.pid)
    for tid in workers:
        threads.wait_in_system_call(tid, FUTEX)
    entries = snag("stack", "-p", target.pid).stdout.split("\n\n")
    assert len(entries) == 2 and len(stacks("-p", target.pid)) == 301
    heading, state = next(entry for entry in entries if not entry.startswith("thread ")).splitlines()[:2]
    assert heading.startswith(f"300 threads of process {target.pid}: crowd ") and state == "  sleeping in futex"
    runs = [[int(end) for end in word.split("-")] for word in heading.split("crowd ")[1].split()]
    assert {tid for run in runs for tid in range(run[0], run[-1] + 1)} == {target.pid, main, *workers} - {target.pid}


def test_a_command_is_refused():
    assert "-p PID" in snag("stack", "--", "true", status=2).stderr
