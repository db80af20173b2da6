"""Prints the table of docs/jit.md: how much JIT code snag and perf name, and how often they reach the root."""

import contextlib
import os
import re
import sys
import tempfile
import time
from pathlib import Path

from harness import Process, run, wait_until
from jit_workloads import WORKLOADS, Snag, is_compiling, remove_perf_map, shares_of

GENERATED = re.compile(r"/perf-\d+\.map|/jitted-\d+-\d+\.so|//anon")
# Frame pointers cannot lead past main, because libc has none. That counts as the root.
ROOTS = re.compile(r"_start|main|__libc_start\w*|start_thread|_*clone3?")


class Perf:
    def __init__(self, mode):
        self.record = ["perf", "record", "-q", "-N", "-k", "1", "-F", "999", "--call-graph", mode, "-o", "raw.data"]
        self.script = ""

    def read(self):
        environment = {**os.environ, "HOME": os.getcwd()}
        run("perf", "inject", "--jit", "-i", "raw.data", "-o", "perf.data", env=environment)
        self.script = run("perf", "script", "-f", "--no-inline", "--max-stack", "1024", "-F", "ip,sym,dso",
                          env=environment, errors="replace").stdout

    def launch(self, *command):
        run(*self.record, "--", *command)
        self.read()

    @contextlib.contextmanager
    def attached(self, pid):
        record = Process(*self.record, "-p", pid)
        try:
            wait_until(Path("raw.data").exists, "perf")
            time.sleep(0.5)
            yield
            record.interrupt(None)
        finally:
            record.kill()
        self.read()

    def shares(self):
        verdicts = []
        for sample in self.script.split("\n\n"):
            frames = re.findall(r"^\s*[0-9a-f]+ (.*) \((.*)\)$", sample, re.MULTILINE)
            generated = [name for name, module in frames if GENERATED.search(module)]
            native = [name for name, module in frames if not GENERATED.search(module)]
            if generated and not is_compiling(native):
                verdicts.append((1, "[unknown]" not in generated, any(map(ROOTS.fullmatch, native))))
        return shares_of(verdicts)


def measure(workload, profiler):
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        try:
            workload(profiler)
            shares = profiler.shares()
        finally:
            remove_perf_map()
    return f"{shares.named:.1%} / {shares.rooted:.1%} of {shares.samples}" if shares.samples else "none seen"


def main():
    print("| named / whole | snag | perf, frame pointers | perf, dwarf |\n|---|---|---|---|")
    for name, (workload, _) in WORKLOADS.items():
        if sys.argv[1:] and not any(word in name for word in sys.argv[1:]):
            continue
        profilers = Snag(), Perf("fp"), Perf("dwarf")
        cells = [measure(workload, profiler) for profiler in profilers]
        print("|", " | ".join([name, *cells]), "|", flush=True)


main()
