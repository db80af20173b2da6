"""However a run ends, the target goes on and nothing of snag stays in the kernel."""

import random
import re
import shutil
import signal
import time
from pathlib import Path

import pytest
from captures import report
from harness import SNAG, TIMEOUT, events, run, wait_until

BPFTOOL = shutil.which("bpftool") or "/usr/sbin/bpftool"


def test_a_low_descriptor_limit_ends_cleanly_at_every_step(bpf, puppet):
    target = puppet()
    statuses = set()
    for limit in [8, 32, 64, 80, 112, 120, 128, 160, 4096]:
        result = run("prlimit", f"--nofile={limit}", SNAG, "trace", "work", "-d", "0.01", "-p", target.pid, status=None)
        assert result.returncode == 0 or (result.returncode == 1 and "open files" in result.stderr), (limit, result)
        assert not target.order("trapped")
        statuses.add(result.returncode)
    assert statuses == {0, 1}


def test_a_closed_pipe_ends_snag_quietly(puppet, attach):
    target = puppet()
    tracer = attach("trace", "work", "-p", target.pid)
    tracer.popen.stdout.close()
    target.order("call", 10)
    assert tracer.popen.wait(TIMEOUT) == 0 and tracer.popen.stderr.read() == b""
    assert not target.order("trapped")


def test_a_target_that_dies_during_attach(bpf, puppet, start):
    for step in range(12):
        target = puppet()
        tracer = start(SNAG, "trace", "--count", "work", "-p", target.pid)
        time.sleep(step * 0.015)  # Each round kills the target at a later moment of the attach.
        target.process.kill()
        result = tracer.finish(status=None)
        if result.returncode:
            [error] = (line for line in result.stderr.splitlines() if not line.endswith("died of SIGKILL"))
            assert result.returncode == 1 and "no function" not in error, result


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_the_target_outlives_snag_at_any_instant(bpf, puppet, start, build, number):
    plugin = build("engine/plugin.c", "-O2", "-shared", "-fPIC", name="libplugin.so")
    target, delays = puppet(), random.Random(number)
    for _ in range(5):
        tracer = start(SNAG, "trace", "-r", "-o", "/dev/null", "work", "libplugin:plugin_work", "-p", target.pid)
        end = time.monotonic() + delays.uniform(0, 0.5)
        while time.monotonic() < end:
            target.order("call", 100)
            target.order("open", plugin)
        target.process.send(f"open {plugin}")
        tracer.finish(status=None, send_signal=number)
        target.process.read_line()
        wait_until(lambda: not target.order("trapped"), "the trap to go")
    target.finish()


def bpf_objects(pid):
    """The programs, maps and links that a process holds, as (kind, id)."""
    text = run("grep", "-rhs", "_id:", f"/proc/{pid}/fdinfo", status=None).stdout
    return set(re.findall(r"^(prog|map|link)_id:\s+(\d+)$", text, re.M))


def exists(kind, number):
    return run(BPFTOOL, kind, "show", "id", number, status=None).returncode == 0


@pytest.mark.parametrize(
    "ending, status", [("interrupt", 0), ("kill", -signal.SIGKILL), ("closed pipe", 0), ("full disk", 1), ("death", 0)]
)
def test_nothing_stays_in_the_kernel(puppet, attach, ending, status):
    target = puppet()
    tracer = attach("trace", "-r", "-o", "/dev/full" if ending == "full disk" else "-", "work", "-p", target.pid)
    objects = bpf_objects(tracer.pid)
    assert {"prog", "map"} <= {kind for kind, number in objects if exists(kind, number)}
    if ending == "closed pipe":
        tracer.popen.stdout.close()
    target.order("call", 10)
    if ending == "death":
        target.process.kill()
    elif ending in ("interrupt", "kill"):
        tracer.popen.send_signal(signal.SIGINT if ending == "interrupt" else signal.SIGKILL)
    assert tracer.popen.wait(TIMEOUT) == status
    for one in objects:
        wait_until(lambda: not exists(*one), f"the kernel to free {one}")
    assert ending == "death" or not target.order("trapped")


def test_a_killed_snag_has_written_its_last_events_without_waiting_for_more(puppet, attach):
    target = puppet()
    recorder = attach("record", "-e", "work", "-p", target.pid)
    target.order("call", 100)

    def samples():
        return len(events(report("json", status=None), "sample")) if Path("snag.data").exists() else 0

    wait_until(lambda: samples() == 100, "every sample in the file")
    recorder.finish(-signal.SIGKILL, signal.SIGKILL)
    assert samples() == 100
