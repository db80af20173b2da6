"""These change the kernel's settings, so pytest does not find this file by itself. tests/vm/core.txt names it."""

from pathlib import Path

import pytest
from harness import FIXTURES, SNAG, Process, run, snag, wait_until
from puppets import descriptors_of, stacks_of, total


@pytest.fixture
def setting():
    assert "QEMU" in Path("/proc/cpuinfo").read_text(), "this is no guest"
    run("gcc", "-O2", "-D_GNU_SOURCE", "-pthread", FIXTURES / "engine" / "puppet.c", "-o", "puppet")
    before = {}

    def change(path, value):
        before.setdefault(path, Path(path).read_text())
        Path(path).write_text(str(value))

    yield change
    for path, value in before.items():
        Path(path).write_text(value)


def test_throttled_ticks_are_made_up_for(setting):
    setting("/proc/sys/kernel/perf_event_max_sample_rate", 250)
    result = snag("record", "-F", 1000, "--no-lines", "--", "./puppet", input="spin 3000\n")
    assert total(stacks_of(), "spin") == pytest.approx(3000, rel=0.25) and "throttled" in result.stderr


def test_a_throttle_that_outlasts_a_sleep_is_not_billed_for_it(setting):
    setting("/proc/sys/kernel/perf_event_max_sample_rate", 250)
    snag("record", "-F", 1000, "--no-lines", "--", "./puppet", input="nap 80\nspin 30\n" * 50)
    assert total(stacks_of(), "spin") == pytest.approx(1500, rel=0.25)


def test_a_cpu_that_comes_online_is_sampled(setting):
    setting("/sys/devices/system/cpu/cpu1/online", 0)
    recorder = Process(SNAG, "record", "-a").wait_for_error_text("attached")
    before = descriptors_of(recorder, "[perf_event]")
    setting("/sys/devices/system/cpu/cpu1/online", 1)
    # A timer, and an event for the changes of processes.
    wait_until(lambda: descriptors_of(recorder, "[perf_event]") >= before + 2, "events on the new CPU")
    run("taskset", "-c", 1, "./puppet", input="spin 2000\n")
    assert "changes of the CPUs" in recorder.interrupt().stderr and total(stacks_of(), "spin") > 100


def test_lockdown_is_named_as_the_reason(setting):
    """Last of all, since it cannot be undone."""
    run("mount", "-t", "securityfs", "none", "/sys/kernel/security", status=None)
    Path("/sys/kernel/security/lockdown").write_text("confidentiality")
    assert "locked down" in snag("trace", "work", "--", "./puppet", status=1).stderr
