"""What sampling costs a Python process, beside py-spy."""

import signal
import statistics

from harness import ROOT, SNAG, Process

PY_SPY = ROOT / "build" / "py-spy" / "bin" / "py-spy"
# The machine's own speed changes by more than snag costs. So a round is short, and is compared with its neighbours.
PAIRS_A_ROUND = 6
SCRIPT = """import ast, inspect, statistics, sys, time
source = inspect.getsource(inspect)
def once():
    start = time.monotonic()
    ast.unparse(ast.parse(source))
    return time.monotonic() - start
for _ in sys.stdin:
    print(statistics.median(once() for _ in range(11)), flush=True)"""


def python(table):
    target = Process("/usr/bin/python3", "-c", SCRIPT)

    def seconds():
        target.send()
        return float(target.read_line())

    def slowdown(*profiler):
        before = seconds()
        running = Process(*profiler, target.pid)
        # The profiler starts, and reads its symbols.
        seconds(), seconds()
        during = seconds()
        running.finish(0, signal.SIGINT)
        assert "unparse" in open("profile.folded").read()
        return 100 * (2 * during / (before + seconds()) - 1)

    def describe(percents):
        lower, middle, upper = statistics.quantiles(percents)
        return f"{middle:.1f}% slower (quartiles {lower:.1f} and {upper:.1f})"

    results = table.take_turns(
        snag=lambda: [slowdown(SNAG, "record", "-o", "profile.folded", "-p") for _ in range(PAIRS_A_ROUND)],
        peer=lambda: [slowdown(PY_SPY, "record", "-r", 999, "-f", "raw", "-o", "profile.folded", "-p")],
    )
    target.kill()
    ours, theirs = sum(results["snag"], []), sum(results["peer"], [])
    table.line("Python's work, sampled at 999 Hz", describe(ours), f"py-spy: {describe(theirs)}",
               f"{statistics.median(ours) / statistics.median(theirs):.3g}")
