"""A launched command while its dynamic loader is still at work."""

import os
import time

import pytest
from harness import SNAG, counts, wait_until
from puppets import children_of, paused
from threads import reads_input


@pytest.fixture
def trace_loading(bpf, build, start):
    """trace_loading(PROBE) gives snag, once its command waits for input inside the loader."""

    def trace(probe):
        tracer = start(SNAG, "trace", "--count", "--json", probe, "--", build("engine/slow_start.c"))
        wait_until(lambda: any(map(reads_input, children_of(tracer.pid))), "a read of stdin")
        return tracer

    return trace


def test_a_wrong_probe_ends_it_however_long_it_takes(trace_loading):
    tracer = trace_loading("libc:maloc")
    time.sleep(0.6)  # More than two of snag's periodic checks.
    tracer.send()
    assert "maloc" in tracer.finish(1).stderr and not os.path.exists("ran")


def test_it_waits_for_snag_longer_than_a_running_process_would(trace_loading):
    tracer = trace_loading("libc:creat")
    with paused(tracer):
        tracer.send()
        time.sleep(0.2)  # Twice HOLD_DEADLINE_NS, which ends the hold of a process that snag did not launch.
        has_run = os.path.exists("ran")
    assert list(counts(tracer.finish().stdout).values()) == [1] and not has_run and os.path.exists("ran")
