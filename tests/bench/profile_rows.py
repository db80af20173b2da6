"""What sampling costs the target, how soon the answer comes, and how reporting scales."""

import collections
import time

from harness import ROOT, SNAG, Process, run, snag
from machine_rows import cpu_seconds
from table import seconds, spread

FLAMEGRAPH = "/usr/share/perl5/Devel/NYTProf/flamegraph.pl"
PERF_RECORD = ["perf", "record", "-q", "-N", "-e", "cpu-clock", "-F", "999", "--call-graph", "dwarf", "-o", "perf.data"]
WORKLOADS = {
    "python3": "/usr/bin/python3 -c 'f = lambda n: sum(map(lambda _: f(n - 1), range(2))) if n else 1; f(21)'",
    "cc1": "gcc -O2 -S -o /dev/null big.c",
}


def collapse(script):
    stacks = collections.Counter()
    for sample in script.strip().split("\n\n"):
        stacks[";".join(line.split(None, 1)[-1] for line in reversed(sample.splitlines()[1:]))] += 1
    return "".join(f"{stack} {count}\n" for stack, count in stacks.items())


def timed(workload):
    """The command, which notes when it starts and ends."""
    return ["sh", "-c", f"date +%s.%N > times; {workload}; date +%s.%N >> times"]


def its_times():
    """How long the workload ran, and how long ago it ended."""
    start, end = map(float, open("times").read().split())
    return end - start, time.time() - end


def with_snag(workload):
    snag("record", "-o", "flame.svg", "--", *timed(workload))
    return its_times()


def with_perf(workload):
    run(*PERF_RECORD, "--", *timed(workload))
    script = run("perf", "script", "--no-inline", "-i", "perf.data", "-F", "comm,ip,sym").stdout
    run("perl", FLAMEGRAPH, input=collapse(script))
    return its_times()


def sampling(table):
    with open("big.c", "w") as source:
        source.writelines(
            f"int f{i}(int *a, int n) {{ int s = {i}; while (n--) s += a[n] * a[n / 3] % {i + 2}; return s; }}\n"
            for i in range(700)
        )
    for name, workload in WORKLOADS.items():
        results = table.take_turns(snag=lambda: with_snag(workload), perf=lambda: with_perf(workload))
        (ours, our_wait), (theirs, their_wait) = (zip(*results[tool]) for tool in ("snag", "perf"))
        table.compare(f"{name}'s run time at 999 Hz", "s", ours, "perf, dwarf", theirs)
        table.compare(f"from {name}'s end to a flame graph", "s", our_wait, "perf script and flamegraph.pl", their_wait)


def unwinding(table):
    """snag's own CPU time for each further sample, at 128 CPUs' worth of ticks, once it has read the files."""
    script = ("import ast, inspect, sys\nsource = inspect.getsource(inspect)\nprint('ready', flush=True)\n"
              "while True: compile(ast.parse(source), 'x', 'exec')")

    def samples_in_half_a_core():
        target = Process("/usr/bin/python3", "-c", script)
        target.read_line()
        recorder = Process(SNAG, "record", "-F", 12700, "--buffer", "512M", "-p", target.pid)
        recorder.wait_for_error_text("attached")
        time.sleep(3)
        before, ran_before = cpu_seconds(recorder.pid), cpu_seconds(target.pid)
        time.sleep(3)
        spent, ran = cpu_seconds(recorder.pid) - before, cpu_seconds(target.pid) - ran_before
        assert " 0 lost" in recorder.interrupt().stderr
        target.kill()
        return 12.7 * ran / spent / 2

    rates = table.take_turns(snag=samples_in_half_a_core)["snag"]
    table.figure("python3's samples unwound and named in half of one core", spread(rates, "thousand a second"))


def capture_of(functions, repeats, name):
    """A capture with one sample for each call."""
    with open("many.s", "w") as source:
        source.writelines(
            f".type f_{i}, @function\nf_{i}: .cfi_startproc; push %rbx; .cfi_def_cfa_offset 16; pop %rbx\n"
            f".cfi_def_cfa_offset 8; ret; .cfi_endproc; .size f_{i}, 3\n"
            for i in range(functions)
        )
        source.write(
            f".globl main\nmain: .cfi_startproc; push %rbx; .cfi_def_cfa_offset 16; mov ${repeats}, %ebx\n1:\n"
        )
        source.writelines(f"call f_{i}\n" for i in range(functions))
        source.write("dec %ebx; jnz 1b; pop %rbx; xor %eax, %eax; ret; .cfi_endproc\n.section .note.GNU-stack\n")
    run("gcc", "many.s", "-o", "many")
    result = snag("record", "--buffer", "1G", "-e", "many:f_*", "-o", name, "--", "./many")
    assert f"{functions * repeats} samples, 0 lost" in result.stderr, result.stderr
    return name


def scaling(table):
    captures = {
        "base": capture_of(2000, 30, "base.data"),
        "samples": capture_of(2000, 300, "samples.data"),
        "symbols": capture_of(20000, 3, "symbols.data"),
    }
    results = table.take_turns(
        **{name: (lambda path=path: seconds(SNAG, "report", path)) for name, path in captures.items()}
    )
    for name in ("samples", "symbols"):
        table.compare(f"`report` on 10× the {name}", "s", results[name], "1×", results["base"])

    run(
        "gcc",
        "-O2",
        "-iquote",
        ROOT,
        ROOT / "tests/bench/objects.c",
        *(ROOT / "registry/publish").glob("*.c"),
        "-D_GNU_SOURCE",
        "-pthread",
        "-o",
        "objects",
    )

    def record_and_report(objects):
        took = seconds(SNAG, "record", "-o", "objects.data", "--", "./objects", objects)
        return took + seconds(SNAG, "report", "objects.data")

    results = table.take_turns(few=lambda: record_and_report(5000), many=lambda: record_and_report(50000))
    table.compare("`record` and `report` on 10× the JIT objects", "s", results["many"], "1×", results["few"])
