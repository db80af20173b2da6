"""snag stack, judged by eu-stack."""

import re
import signal
import subprocess

import pytest
import threads
from harness import events, functions, run, snag, wait_until

READ, FUTEX, EPOLL_WAIT, EPOLL_PWAIT = 0, 202, 232, 281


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
        event["tid"]: [int(frame["address"], 16) for frame in event["stack"]]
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


def test_another_tracer_is_named(start, parked):
    gdb = start("gdb", "-nx", "-q", "--readnever", "-p", parked.pid, stdout=subprocess.DEVNULL)
    wait_until(lambda: threads.status(parked.pid, "TracerPid") != "0", "gdb")
    assert f"gdb (pid {gdb.pid}) is tracing it" in snag("stack", "-p", parked.pid, status=1).stderr


def test_a_command_is_refused():
    assert "-p PID" in snag("stack", "--", "true", status=2).stderr
