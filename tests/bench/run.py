"""Runs snag and its peers in turn on the same work, and prints medians, spreads and ratios."""

import argparse
import os
import sys

import culprit_rows
import machine_rows
import managed_rows
import page_rows
import probe_rows
import profile_rows
import return_rows
import soak_rows
import start_rows
import thread_rows
from table import Table

USUAL = [
    probe_rows.counting,
    probe_rows.keys,
    probe_rows.many_keys,
    probe_rows.cheapness,
    probe_rows.arguments,
    probe_rows.both_cpus,
    probe_rows.capturing,
    probe_rows.long_nops,
    return_rows.returns,
    return_rows.real_returns,
    culprit_rows.system_calls,
    culprit_rows.heaps,
    managed_rows.python,
    start_rows.debug_file,
    start_rows.large_binary,
    profile_rows.unwinding,
    probe_rows.breakpoints,
    probe_rows.whole_runs,
    thread_rows.crowds,
    thread_rows.library_loads,
    profile_rows.sampling,
    profile_rows.scaling,
    page_rows.page,
    machine_rows.machine,
    soak_rows.lifetimes,
]
ROWS = {rows.__name__: rows for rows in [*USUAL, machine_rows.soak, probe_rows.perf_probe]}

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("folder", help="holds the programs that make has built, and takes scratch files")
parser.add_argument(
    "rows", nargs="*", help=f"any of {', '.join(ROWS)}; by default all but soak (ten minutes) and perf_probe"
)
parser.add_argument("--rounds", type=int, default=5)
options = parser.parse_intermixed_args()
if not set(options.rows) <= set(ROWS):
    parser.error(f"the rows are {', '.join(ROWS)}")

os.environ["PYTHONPATH"] = os.pathsep.join(map(os.path.abspath, sys.path[:2]))
os.chdir(options.folder)
table = Table(options.rounds)
for rows in [ROWS[name] for name in options.rows] or USUAL:
    rows(table)
