"""Whether memory, descriptors and BPF map entries stay flat over ten minutes in which things come and go."""

import itertools
import json
import os
import re
import shutil
import statistics
import threading
import time
from pathlib import Path

from harness import FIXTURES, SNAG, Process, events, run
from machine_rows import resident_megabytes
from puppets import Puppet
from service_client import serve
from stop_client import Debugger

MINUTES = int(os.environ.get("SNAG_SOAK_MINUTES", "10"))
LOOKS_A_MINUTE = 6
HASH_MAP = "1"

# Each program is new, runs once, and is deleted. Half of them exit inside the probed call.
MAKEFILE = """
all: $(addprefix built,1 2 3 4 5 6 7 8)
built%:
\techo 'int step(int n) { if (n) _exit(0); return 0; } int main() { return step($* % 2); }' \\
\t\t| gcc -w -g -xc - -o $@ && ./$@ && rm $@
"""


def hash_entries(pid):
    """Counts the entries of hash maps only, since arrays and LRU maps have all their memory from the start."""
    total = 0
    for path in Path(f"/proc/{pid}/fdinfo").iterdir():
        try:
            facts = dict(re.findall(r"(\w+):\s*(\w+)", path.read_text()))
        except OSError:
            continue
        if facts.get("map_type") == HASH_MAP:
            total += len(json.loads(run("/usr/sbin/bpftool", "-j", "map", "dump", "id", facts["map_id"]).stdout))
    return total


MEASURES = {
    "MB": resident_megabytes,
    "descriptors": lambda pid: len(os.listdir(f"/proc/{pid}/fd")),
    "BPF map entries": hash_entries,
}


def a_build():
    Path("soak.mk").write_text(MAKEFILE)
    loop = "echo ready; while read _; do make -sj2 -f soak.mk; echo built; done"
    tracer = Process(SNAG, "trace", "-f", "--hist", "--json", "-o", "soak.json", "built?:step", "--", "sh", "-c", loop)
    tracer.read_line()

    def turn(_):
        tracer.send()
        assert tracer.read_line() == "built"

    def end():
        tracer.finish()
        assert sum(histogram["count"] for histogram in events(Path("soak.json").read_text(), "histogram"))

    return tracer, turn, end


def breakpoints():
    target = Puppet(Process("./puppet"))
    server = serve(Process, "-p", target.pid)
    debugger = Debugger("snag.sock")

    def turn(number):
        added = debugger.add(f"work if arg0 == 1 || arg0 == {-number - 1}")
        target.process.send("call 2")
        debugger.hit()
        debugger.call("RemoveBreakpoint", breakpointId=added)
        debugger.resume()
        assert target.process.read_line() == "0"
        debugger.events.clear()

    return server, turn, lambda: (server.interrupt(), target.finish())


def libraries():
    target = Puppet(Process("./puppet"))
    tracer = Process(SNAG, "trace", "-r", "-o", "/dev/null", "libsoak*:plugin_work", "-p", target.pid)
    tracer.wait_for_error_text("attached")

    def turn(number):
        path = os.path.abspath(shutil.copy("libplugin.so", f"libsoak{number}.so"))
        target.order("open", path)
        os.unlink(path)

    def end():
        assert "snag: 0 events" not in tracer.interrupt().stderr
        target.finish()

    return tracer, turn, end


def keep_turning(turn, is_over, turns):
    for number in itertools.count():
        if is_over.wait(0.1):
            turns.append(number)
            return
        turn(number)


def lifetimes(table):
    run("gcc", "-O2", "-D_GNU_SOURCE", "-pthread", FIXTURES / "engine" / "puppet.c", "-o", "puppet")
    run("gcc", "-shared", "-fPIC", "-g", FIXTURES / "engine" / "plugin.c", "-o", "libplugin.so")
    works = {"`trace -f --hist` over builds": a_build(), "`serve`, a breakpoint at a time": breakpoints(),
             "`trace -r`, a library at a time": libraries()}
    is_over, turns = threading.Event(), {work: [] for work in works}
    threads = [threading.Thread(target=keep_turning, args=(works[work][1], is_over, turns[work])) for work in works]
    seen = {key: [] for key in itertools.product(works, MEASURES)}
    try:
        for thread in threads:
            thread.start()
        start = time.monotonic()
        for look in range(MINUTES * LOOKS_A_MINUTE):
            time.sleep(max(0, start + (look + 1) * 60 / LOOKS_A_MINUTE - time.monotonic()))
            for work, unit in seen:
                seen[work, unit].append(MEASURES[unit](works[work][0].pid))
    finally:
        is_over.set()
        for thread in threads:
            thread.join()
        for _, _, end in works.values():
            end()
    for (work, unit), values in seen.items():
        early, late = map(statistics.median, (values[LOOKS_A_MINUTE:2 * LOOKS_A_MINUTE], values[-LOOKS_A_MINUTE:]))
        table.line(f"{work}, {turns[work][0]:,} times: minute {MINUTES}", f"{late:.0f} {unit}",
                   f"minute 2: {early:.0f}", f"{late / early:.3g}")
