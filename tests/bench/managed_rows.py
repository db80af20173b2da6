"""What sampling costs a Python process, beside py-spy."""

import signal
import time

from harness import ROOT, SNAG, Process

PY_SPY = ROOT / "build" / "py-spy" / "bin" / "py-spy"
SCRIPT = """import ast, inspect, sys, time
source = inspect.getsource(inspect)
for _ in sys.stdin:
    start = time.monotonic()
    for _ in range(20): ast.unparse(ast.parse(source))
    print(time.monotonic() - start, flush=True)"""


def python(table):
    target = Process("/usr/bin/python3", "-c", SCRIPT)

    def seconds(*profiler):
        running = profiler and Process(*profiler, target.pid)
        for _ in range(2):
            target.send()
            took = float(target.read_line())
            time.sleep(0.2)
        if running:
            running.finish(0, signal.SIGINT)
            assert "unparse" in open("profile.folded").read()
        return took

    results = table.take_turns(
        alone=seconds,
        snag=lambda: seconds(SNAG, "record", "-o", "profile.folded", "-p"),
        peer=lambda: seconds(PY_SPY, "record", "-r", 999, "-f", "raw", "-o", "profile.folded", "-p"),
    )
    target.kill()
    table.compare("Python's work, sampled at 999 Hz", "s", results["snag"], "without snag", results["alone"])
    table.compare("Python's work, sampled at 999 Hz", "s", results["snag"], "py-spy", results["peer"])
