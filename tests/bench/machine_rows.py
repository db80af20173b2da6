"""`snag record -a`. For each row this file is run again, as the first process of a new PID namespace."""

import os
import re
import subprocess
import sys
import time

from harness import ROOT, SNAG, Process, events, functions, run, snag
from puppets import OWN_PID_NAMESPACE, stacks_of, whole_share
from runtimes import MANAGED, java_command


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
    yield "1,000 processes: until sampling starts", f"{startup:.2f} s"
    yield "two of them busy: snag's share of all CPUs", f"{share:.2%}"
    yield "snag's peak memory", f"{peak:.0f} MB"


def three_runtimes():
    for command in [["/usr/bin/python3", MANAGED / "graph.py"], ["node", MANAGED / "graph.js"],
                    java_command("java", MANAGED / "Graph.java")]:
        Process(*command, "spin", 60).send()
    time.sleep(3)
    recorder = Process(SNAG, "record", "-a").wait_for_error_text("attached")
    time.sleep(5)
    before = cpu_seconds(recorder.pid)
    time.sleep(10)
    share = (cpu_seconds(recorder.pid) - before) / 10 / os.cpu_count()
    peak = resident_megabytes(recorder.pid, "VmHWM")
    recorder.interrupt()
    samples = events(snag("report", "--format", "json").stdout, "sample")
    assert len({frame.get("language") for sample in samples for frame in sample["stack"]} - {None}) == 3
    yield "a busy Python, JVM and node: snag's share of all CPUs", f"{share:.2%}"
    yield "snag's peak memory with those", f"{peak:.0f} MB"


def short_lives():
    snag("record", "-a", "-F", "999", "--", "sh", "-c", "for i in $(seq 2000); do ./burn flat 5; done")
    samples = events(snag("report", "--format", "json").stdout, "sample")
    named = len({sample["pid"] for sample in samples if "spin" in functions(sample) and "main" in functions(sample)})
    yield "of 2,000 processes that live 5 ms, named with whole stacks", str(named)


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
    yield "a parallel build of snag: user stacks that reach the root", f"{share:.2%}"


def churn():
    recorder = Process(SNAG, "record", "-a", "-o", "/dev/null").wait_for_error_text("attached")
    subprocess.Popen(["sh", "-c", "while :; do cp burn burn$((i += 1)); ./burn$i flat 5; rm burn$i; sleep 0.03; done"])
    minutes = []
    for _ in range(10):
        time.sleep(60)
        minutes.append(resident_megabytes(recorder.pid))
    recorder.interrupt()
    yield "memory each minute, under churn", " ".join(f"{size:.0f}" for size in minutes) + " MB"


def in_own_namespace(table, *rows):
    run("gcc", "-O2", ROOT / "tests/fixtures/engine/burn.c", "-o", "burn")
    for row in rows:
        subprocess.run([*OWN_PID_NAMESPACE, sys.executable, "-B", __file__, row.__name__], check=True, timeout=1200)


def machine(table):
    in_own_namespace(table, a_thousand_processes, three_runtimes, short_lives, a_build)


def soak(table):
    in_own_namespace(table, churn)


if __name__ == "__main__":
    for work, figure in globals()[sys.argv[1]]():
        print(f"| {work} | {figure} | | |", flush=True)
