"""What a probe costs the target, and what a whole run costs. Every count is checked."""

import json
import os
import re
import signal
import time

from harness import SNAG, Process, counts, events, run, snag
from table import spread

CALLS = 300_000
LIBRARIES = {
    "libc": "/usr/lib/x86_64-linux-gnu/libc.so.6",
    "bash": "/bin/bash",
    "python3": "/usr/bin/python3",
    "postgres": "/usr/lib/postgresql/15/bin/postgres",
    "libstdc++": "/usr/lib/x86_64-linux-gnu/libstdc++.so.6",
}


def under(command, ready, function, calls, check, ends_by_itself=True, paused=False, threads=1):
    """Microseconds a call while a tracer is attached. `command` and `check` take the pid and the output."""
    target = Process("./calls", function, calls, threads)
    with open("tracer.out", "w") as output:
        tracer = Process(*command(target.pid), stdout=output)
    try:
        deadline = time.monotonic() + 60
        while not ready(tracer):
            assert time.monotonic() < deadline and tracer.popen.poll() is None, tracer.finish(None)
            time.sleep(0.01)
        if paused:
            tracer.popen.send_signal(signal.SIGSTOP)
        nanoseconds = float(target.finish().stdout)
        if paused:
            tracer.popen.send_signal(signal.SIGCONT)
        tracer.finish(None, None if ends_by_itself else signal.SIGINT)
        with open("tracer.out") as output:
            assert check(output), f"a wrong result from {command('PID')}"
        return nanoseconds / 1000
    finally:
        tracer.kill()
        target.kill()


def says_attached(tracer):
    return tracer.wait_for_error_text("attached")


def wrote(text):
    return lambda _: text in open("tracer.out").read()


def with_snag(function, calls, check, *arguments, **options):
    return lambda: under(lambda pid: [SNAG, *arguments, "-p", pid], says_attached, function, calls, check, **options)


def snag_count(function):
    def check(output):
        return counts(output.read()) == {function: CALLS}

    return with_snag(function, CALLS, check, "trace", "--count", "--json", f"calls:{function}")


def with_bpftrace(function, calls, script, expected, **options):
    """F in the script stands for the function. A timer prints `ready`, since it starts once all is attached."""
    script = (
        script.replace("F", f"./calls:{function}") + ' interval:ms:300 { if (!@r) { printf("ready\\n"); } @r = 1; }'
    )

    def command(pid):
        return ["bpftrace", "-B", "line", "-p", pid, "-e", script]

    return lambda: under(command, wrote("ready"), function, calls, lambda output: expected in output.read(), **options)


def with_gdb(function, calls, commands, expected):
    def command(pid):
        words = [*commands[:1], "echo ready\\n", *commands[1:], "info breakpoints"]
        return ["gdb", "-nx", "-batch", "-p", pid, *(part for word in words for part in ("-ex", word))]

    return lambda: under(command, wrote("ready"), function, calls, lambda output: expected(output.read()))


def counting(table):
    offset = re.search(r"(\w+) T with_push", run("nm", "calls").stdout)[1]
    starts = ["with_endbr64", "with_sub", "with_test"]
    results = table.take_turns(
        snag=snag_count("with_push"),
        empty=lambda: under(
            lambda pid: ["./empty_probe", "calls", f"0x{offset}", pid],
            says_attached,
            "with_push",
            CALLS,
            lambda _: True,
            ends_by_itself=False,
        ),
        bpftrace=with_bpftrace("with_push", CALLS, "uprobe:F { @n = count(); }", f"@n: {CALLS}"),
        stepped=with_bpftrace("with_endbr64", 30000, "uprobe:F { @n = count(); }", "@n: 30000"),
        **{start: snag_count(start) for start in starts},
    )
    table.compare("count, `push`", "µs", results["snag"], "empty BPF program", results["empty"])
    table.compare("count, `push`", "µs", results["snag"], "bpftrace", results["bpftrace"])
    for start in starts:
        table.compare(f"count, `{start[5:]}`", "µs", results[start], "snag on `push`", results["snag"])
    table.compare("count, `endbr64`", "µs", results["with_endbr64"], "bpftrace", results["stepped"])


def keys(table):
    def by(key, rows):
        def check(output):
            return [row["count"] for row in events(output.read(), "count")] == [CALLS // rows] * rows

        return with_snag("keyed", CALLS, check, "trace", "--json", "--by", key, "calls:keyed")

    results = table.take_turns(
        integer=by("arg0", 16),
        their_integer=with_bpftrace("keyed", CALLS, "uprobe:F { @n[arg0] = count(); }", f"@n[15]: {CALLS // 16}"),
        string=by("(char*)arg1", 4),
        their_string=with_bpftrace("keyed", CALLS, "uprobe:F { @n[str(arg1)] = count(); }", f"@n[/]: {CALLS // 4}"),
    )
    for kind in ("integer", "string"):
        table.compare(f"count by {kind}", "µs", results[kind], "bpftrace", results[f"their_{kind}"])


def both_cpus(table):
    def ours(function, *options):
        def check(output):
            return sum(row.get("count", 0) for row in events(output.read())) == 2 * CALLS

        return with_snag(function, CALLS, check, "trace", "--json", *options, f"calls:{function}", threads=2)

    def theirs(function, action, expected):
        return with_bpftrace(function, CALLS, f"uprobe:F {{ {action} }}", expected, threads=2)

    rows = {
        "count": (ours("with_push", "--count"), theirs("with_push", "@n = count();", f"@n: {2 * CALLS}")),
        "histogram of a value": (ours("keyed", "--hist=arg0"), theirs("keyed", "@h = hist(arg0);", f"{CALLS} |")),
        "count by integer": (ours("keyed", "--by", "arg0"), theirs("keyed", "@n[arg0] = count();", f": {CALLS // 8}")),
    }
    for work, (snag_run, peer_run) in rows.items():
        results = table.take_turns(snag=snag_run, bpftrace=peer_run)
        table.compare(f"{work}, on both CPUs at once", "µs", results["snag"], "bpftrace", results["bpftrace"])


def capturing(table):
    """The target calls as fast as it can, and what snag cannot write in time is counted as lost."""
    calls = 3_000_000

    def millions_a_second():
        took = with_snag("typed", calls, lambda _: True, "trace", "-w", "calls.data", "calls:typed")() * calls
        summary = snag("report", "-o", "/dev/null", "--format", "json", "calls.data").stderr
        kept, lost = map(int, re.search(r"(\d+) events, (\d+) lost", summary).groups())
        assert kept + lost == calls
        return kept / took

    def from_a_full_ring():
        """One thread cannot call as fast as snag writes, so the calls are made while snag is paused."""
        target = Process("./calls", "typed", calls, 1)
        tracer = Process(SNAG, "trace", "-w", "calls.data", "--buffer", "1G", "calls:typed", "-p", target.pid)
        says_attached(tracer)
        tracer.popen.send_signal(signal.SIGSTOP)
        target.finish()
        start = time.monotonic()
        assert f"{calls} events, 0 lost" in tracer.finish(0, signal.SIGCONT).stderr
        return calls / (time.monotonic() - start) / 1e6

    rates = table.take_turns(live=millions_a_second, waiting=from_a_full_ring)
    table.figure("calls that `trace -w` writes, of one thread's", spread(rates["live"], "million a second"))
    table.figure("calls that `trace -w` writes, of those that wait", spread(rates["waiting"], "million a second"))


def long_nops(table):
    def check(output):
        return counts(output.read()) == {"calls:long_nop": CALLS}

    results = table.take_turns(
        snag=with_snag("long_nop", CALLS, check, "trace", "--count", "--json", "usdt:calls:long_nop"),
        bpftrace=with_bpftrace("long_nop", CALLS, "usdt:./calls:calls:long_nop { @n = count(); }", f"@n: {CALLS}"),
    )
    table.compare("count, a USDT site on a long nop", "µs", results["snag"], "bpftrace", results["bpftrace"])


def many_keys(table):
    """The peer's map is given room for all the keys. The kernel's memory is not in either figure."""
    count = 100_000
    target = [os.path.abspath("calls"), "many_keys", str(count)]
    ours = [SNAG, "trace", "--json", "--by", "(char*)arg1", "calls:keyed", "--", *target]
    script = "uprobe:./calls:keyed { @n[str(arg1)] = count(); }"
    theirs = ["env", f"BPFTRACE_MAP_KEYS_MAX={count}", "bpftrace", "-e", script, "-c", " ".join(target)]
    results = table.take_turns(
        snag=lambda: whole_run(ours, lambda text: text.count('"/api/orders/') == count)[1],
        bpftrace=lambda: whole_run(theirs, lambda text: text.count("@n[/api/orders/") == count)[1],
    )
    table.compare("peak memory with 100,000 string keys", "MB", results["snag"], "bpftrace", results["bpftrace"])


def cheapness(table):
    for name, path in LIBRARIES.items():
        exported = [line for line in events(snag("list", "--json", path).stdout, "function") if line["exported"]]
        share = sum(bool(line["cheap"]) for line in exported) / len(exported)
        table.figure(f"exported functions of {name} that are cheap to count", f"{share:.0%} of {len(exported)}")


def snag_text(calls, **options):
    def none_lost(output):
        return sum("typed(number=" in line for line in output) == calls

    return with_snag("typed", calls, none_lost, "trace", "calls:typed", **options)


def arguments(table):
    results = table.take_turns(text=snag_text(5_000_000), count=snag_count("typed"))
    table.compare("two typed arguments as text, 5,000,000 calls, none lost", "µs", results["text"],
                  "snag counting", results["count"])


def perf_probe(table):
    """
    perf defines its probes for the whole machine, so `make bench-vm` runs this in a guest. Its CPUs share one thread,
    so the target also waits for whatever the tracer does, unless that is paused until the calls are over.
    """
    calls, event = 50_000, "snag_bench:typed"

    def command(pid):
        # The ring takes every call, as snag's does. The command starts once the event is enabled.
        waiting = f"echo ready; exec tail --pid {pid} -f /dev/null"
        return ["perf", "record", "-q", "-N", "-m", "32M", "-e", event, "-p", pid, "--", "sh", "-c", waiting]

    def none_lost(_):
        return run("perf", "script", "-F", "trace", "-i", "perf.data").stdout.count("other=7") == calls

    def with_perf(**options):
        return lambda: under(command, wrote("ready"), "typed", calls, none_lost, **options)

    run("perf", "probe", "-x", "calls", "--add", f"{event}=typed number other")
    try:
        results = table.take_turns(
            snag_paused=snag_text(calls, paused=True),
            perf_paused=with_perf(paused=True),
            snag_running=snag_text(calls),
            perf_running=with_perf(),
        )
    finally:
        run("perf", "probe", "--del", event)
    for state in ("paused", "running"):
        ours, theirs = results[f"snag_{state}"], results[f"perf_{state}"]
        table.compare(f"two typed arguments, emulated, tracer {state}", "µs", ours, "perf probe", theirs)


def breakpoints(table):
    stops = 1000
    batch = ["debug", "--batch", "--json"]
    results = table.take_turns(
        false=with_snag(
            "typed",
            CALLS,
            lambda output: not events(output.read(), "stop"),
            *batch,
            "-b",
            "typed if number < 0",
            "-x",
            "continue",
        ),
        gdb_false=with_gdb(
            "typed", 3000, ["break typed if number < 0", "continue"], lambda text: "exited normally" in text
        ),
        stop=with_snag(
            "typed",
            stops,
            lambda output: len(events(output.read(), "stop")) == stops,
            *batch,
            "-b",
            "typed",
            *["-x", "continue"] * (stops + 1),
        ),
        gdb_stop=with_gdb(
            "typed", stops, ["break typed", *["continue"] * (stops + 1)], lambda text: f"hit {stops} times" in text
        ),
    )
    table.compare("false condition on a breakpoint", "µs", results["false"], "gdb", results["gdb_false"])
    table.compare("stop, show and resume", "µs", results["stop"], "gdb", results["gdb_stop"])


def whole_run(command, check):
    """Seconds, and peak megabytes."""
    start = time.monotonic()
    result = run("/usr/bin/time", "-f", "%M", "-o", "peak", *command)
    elapsed = time.monotonic() - start
    assert check(result.stdout), result
    return elapsed, int(open("peak").read()) / 1024


def whole_runs(table):
    with open("many.c", "w") as source:
        source.writelines(f"void f_{i}(void) {{}}\n" for i in range(5000))
        source.write("int main(void) {" + "".join(f"f_{i}();" for i in range(5000)) + "}\n")
    run("gcc", "many.c", "-o", "many")

    def snag_on(probe, calls):
        return lambda: whole_run(
            [SNAG, "trace", "--count", "--json", probe, "--", "./many"],
            lambda text: json.loads(text.splitlines()[-1])["events"] == calls,
        )

    peer = ["bpftrace", "-e", "uprobe:./many:f_1 { @n = count(); }", "-c", os.path.abspath("many")]
    results = table.take_turns(
        one=snag_on("many:f_1", 1),
        all=snag_on("many:f_*", 5000),
        bpftrace=lambda: whole_run(peer, lambda text: "@n: 1" in text),
    )
    times, memory = ({name: [run[part] for run in runs] for name, runs in results.items()} for part in (0, 1))
    table.compare("whole run, one probe", "s", times["one"], "bpftrace", times["bpftrace"])
    table.compare("its peak memory", "MB", memory["one"], "bpftrace", memory["bpftrace"])
    table.compare("whole run, 5,000 functions", "s", times["all"], "snag with one", times["one"])
