"""Counting the instructions that snag executes, which tells how its work grows whatever else the machine is doing."""

from pathlib import Path

from harness import PLAIN_SNAG

COUNTED_SNAG = ["valgrind", "-q", "--tool=cachegrind", "--cache-sim=no", "--log-file=valgrind.log",
                "--cachegrind-out-file=instructions", PLAIN_SNAG]


def assert_linear(run_with, few):
    """`run_with(count)` runs COUNTED_SNAG to its end. Eight times the input must take about eight times the work."""

    def instructions(count):
        run_with(count)
        return int(Path("instructions").read_text().rsplit("summary:", 1)[1])

    idle, less, more = map(instructions, (1, few, 8 * few))
    assert 4 * (less - idle) < more - idle < 11 * (less - idle), (idle, less, more)
