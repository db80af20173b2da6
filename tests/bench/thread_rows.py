"""What looking at many threads costs, and what a process loses to snag when it loads a library."""

import os
import signal
import time

from harness import FIXTURES, SNAG, Process, events, run, snag
from puppets import Puppet
from table import seconds


def crowd_of(count):
    run("gcc", "-O2", "-pthread", FIXTURES / "stops" / "crowd.c", "-o", "crowd")
    crowd = Process("./crowd", count)
    crowd.read_line()
    return crowd


def crowds(table):
    large, small = crowd_of(5000), crowd_of(500)

    def suspend(crowd):
        return lambda: seconds(SNAG, "debug", "--batch", "-x", "suspend", "-p", crowd.pid)

    try:
        assert len(events(snag("stack", "--json", "-p", large.pid).stdout, "stack")) == 5001
        results = table.take_turns(
            stack=lambda: seconds(SNAG, "stack", "-p", large.pid),
            peer=lambda: seconds("eu-stack", "-p", large.pid),
            large=suspend(large),
            small=suspend(small),
        )
    finally:
        large.kill()
        small.kill()
    table.compare("`stack` on 5,000 threads", "s", results["stack"], "eu-stack", results["peer"])
    table.compare("`suspend` on 5,000 threads, whole run", "s", results["large"], "on 500", results["small"])


def library_loads(table):
    run("gcc", "-O2", "-D_GNU_SOURCE", "-pthread", FIXTURES / "engine" / "puppet.c", "-o", "puppet")
    run("gcc", "-shared", "-fPIC", FIXTURES / "engine" / "plugin.c", "-o", "libplugin.so")
    loads = 500

    def milliseconds_a_load(mappings, *probes):
        target = Puppet(Process("./puppet"))
        target.order("scatter", mappings)
        tracer = probes and Process(SNAG, "trace", "--count", *probes, "-p", target.pid).wait_for_error_text("attached")
        start = time.monotonic()
        for _ in range(loads):
            target.order("open", os.path.abspath("libplugin.so"))
        elapsed = time.monotonic() - start
        if tracer:
            tracer.finish(0, signal.SIGINT)
        target.finish()
        return elapsed * 1000 / loads

    results = table.take_turns(
        few=lambda: milliseconds_a_load(0, "work"),
        many=lambda: milliseconds_a_load(20_000, "work"),
        alone=lambda: milliseconds_a_load(20_000),
    )
    work = "dlopen and dlclose, with 20,000 mappings"
    table.compare(work, "ms", results["many"], "with few", results["few"])
    table.compare(work, "ms", results["many"], "without snag", results["alone"])
