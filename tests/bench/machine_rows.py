"""`snag record -a`, in a PID namespace of its own, which this file is run again to be the first process of."""

import os
import re
import subprocess
import sys
import time

from harness import ROOT, SNAG, Process, events, functions, run, snag
from puppets import OWN_PID_NAMESPACE, stacks_of, whole_share


def resident_megabytes(pid, field="VmRSS"):
    return int(re.search(rf"{field}:\s*(\d+)", open(f"/proc/{pid}/status").read())[1]) / 1024


def cpu_seconds(pid):
    return (
        sum(int(open(f"/proc/{pid}/task/{tid}/schedstat").read().split()[0]) for tid in os.listdir(f"/proc/{pid}/task"))
        / 1e9
    )


def a_thousand_processes():
    for command in [["sleep", "600"]] * 998 + [["./burn", "flat", "600000"]] * 2:
        subprocess.Popen(command)
    start = time.monotonic()
    recorder = Process(SNAG, "record", "-a").wait_for_error_text("attached")
    startup = time.monotonic() - start
    before = cpu_seconds(recorder.pid)
    time.sleep(10)
    share = (cpu_seconds(recorder.pid) - before) / 10 / os.cpu_count()
    peak = resident_megabytes(recorder.pid, "VmHWM")
    recorder.interrupt()
    yield "1,000 processes: until sampling starts", f"{startup:.2f} s", "≤ 1 s", startup <= 1
    yield "two of them busy: snag's share of all CPUs", f"{share:.2%}", "≤ 1%", share <= 0.01
    yield "snag's peak memory", f"{peak:.0f} MB", "≤ 100 MB", peak <= 100


def short_lives():
    snag("record", "-a", "-F", "999", "--", "sh", "-c", "for i in $(seq 2000); do ./burn flat 5; done")
    samples = events(snag("report", "--format", "json").stdout, "sample")
    named = len({sample["pid"] for sample in samples if "spin" in functions(sample) and "main" in functions(sample)})
    yield "of 2,000 processes that live 5 ms, named with whole stacks", str(named), "2000", named == 2000


def a_build():
    snag(
        "record",
        "-a",
        "--",
        "make",
        "-B",
        "-j4",
        "-C",
        ROOT,
        f"BUILD={os.getcwd()}/scratch",
        timeout=900,
        env={"PATH": "/usr/bin:/usr/sbin"},
    )
    share = whole_share([(frames, count) for frames, count in stacks_of() if not frames[1].endswith("_[k]")])
    yield "a parallel build of snag: user stacks that reach the root", f"{share:.2%}", "≥ 99%", share >= 0.99


def churn():
    recorder = Process(SNAG, "record", "-a", "-o", "/dev/null").wait_for_error_text("attached")
    subprocess.Popen(["sh", "-c", "while :; do cp burn burn$((i += 1)); ./burn$i flat 5; rm burn$i; sleep 0.03; done"])
    minutes = []
    for _ in range(10):
        time.sleep(60)
        minutes.append(resident_megabytes(recorder.pid))
    recorder.interrupt()
    yield "memory each minute, under churn", " ".join(f"{size:.0f}" for size in minutes) + " MB", "flat", minutes[
        -1
    ] <= 1.1 * minutes[1]


def in_own_namespace(table, *rows):
    run("gcc", "-O2", ROOT / "tests/fixtures/engine/burn.c", "-o", "burn")
    for row in rows:
        subprocess.run([*OWN_PID_NAMESPACE, sys.executable, "-B", __file__, row.__name__], check=True, timeout=1200)


def machine(table):
    in_own_namespace(table, a_thousand_processes, short_lives, a_build)


def soak(table):
    in_own_namespace(table, churn)


if __name__ == "__main__":
    for work, figure, goal, is_met in globals()[sys.argv[1]]():
        print(f"| {work} | {figure} | | | {goal} | {'met' if is_met else 'missed'} |", flush=True)
