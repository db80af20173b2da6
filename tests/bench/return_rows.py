"""What timing a call costs the target, by default, beside bpftrace's uretprobe."""

import os
import shutil
import signal
import tempfile
import time

from harness import SNAG, Process, counts, events, run, snag
from jit_runtimes import POSTGRES_PROGRAMS
from probe_rows import LIBRARIES, with_bpftrace, with_snag

CALLS = 3_000_000
ENTRY = "{ @s[tid] = nsecs; }"
HISTOGRAM = "/@s[tid]/ { @h = hist(nsecs - @s[tid]); @n = count(); delete(@s[tid]); }"
LOG = '/@s[tid]/ { printf("%d %d\\n", retval, nsecs - @s[tid]); @n = count(); delete(@s[tid]); }'


def returns(table):
    def timed(caller, *options):
        def check(output):
            return sum(bucket["count"] for bucket in events(output.read(), "histogram")[0]["buckets"]) == CALLS

        return with_snag(caller, CALLS, check, "trace", "--hist", "--json", *options, "calls:with_push")

    def logged(caller):
        def check(output):
            return sum("<- with_push" in line for line in output) == CALLS

        return with_snag(caller, CALLS, check, "trace", "-r", "--print", "arg0", "calls:with_push")

    def peer(caller, entry, end, calls=CALLS):
        script = f"uprobe:./calls:with_push {entry} uretprobe:./calls:with_push {end}"
        return with_bpftrace(caller, calls, script, f"@n: {calls}")

    for kind, caller in ("a direct", "directly"), ("an indirect", "with_push"):
        results = table.take_turns(
            hist=timed(caller), their_hist=peer(caller, ENTRY, HISTOGRAM),
            log=logged(caller), their_log=peer(caller, '{ printf("%d\\n", arg0); @s[tid] = nsecs; }', LOG, 100_000),
        )
        table.compare(f"`--hist`, {kind} caller", "µs", results["hist"], "bpftrace", results["their_hist"])
        table.compare(f"`-r`, {kind} caller", "µs", results["log"], "bpftrace", results["their_log"])
    results = table.take_turns(fast=timed("directly", "--fast-returns"), peer=peer("directly", ENTRY, HISTOGRAM))
    table.compare("`--hist --fast-returns`", "µs", results["fast"], "bpftrace", results["peer"])


class Workload:
    """A process that does the same work for each request, and answers with a line that has `done` in it."""

    def __init__(self, module, request, *command, **options):
        self.module, self.request, self.process = module, request, Process(*command, **options)

    def seconds(self):
        start = time.monotonic()
        self.process.send(self.request)
        while "done" not in (line := self.process.read_line()):
            assert self.process.popen.poll() is None, line
        return time.monotonic() - start

    def under(self, *arguments, warm_up=0):
        """The seconds of one request, and snag's output."""
        with open("tracer.out", "w") as output:
            tracer = Process(SNAG, "trace", "--json", "--no-inlines", *arguments, "-p", self.process.pid, stdout=output)
        tracer.wait_for_error_text("attached")
        end = time.monotonic() + warm_up
        while time.monotonic() < end:
            self.seconds()
        took = self.seconds()
        tracer.finish(0, signal.SIGINT)
        return took, open("tracer.out").read()


def measure(table, name, workload):
    exported = {line["function"] for line in events(snag("list", "--json", workload.module).stdout, "function")
                if line["exported"] and not line["refused"]}
    workload.seconds()
    called = counts(workload.under("--count", f"{workload.module}:*")[1])
    busiest = sorted((one for one in called if called[one] and one.split("|")[0] in exported), key=called.get)[-200:]
    probes = [f"{workload.module}:{function.split('|')[0]}" for function in busiest]
    calls = sum(called[function] for function in busiest)

    def microseconds(*options):
        return lambda: (workload.under("--hist", *options, *probes, warm_up=4)[0] - workload.seconds()) / calls * 1e6

    results = table.take_turns(safe=microseconds(), fast=microseconds("--fast-returns"))
    workload.process.kill()
    table.compare(f"`--hist` on the {len(busiest)} most called functions of {name}", "µs", results["safe"],
                  "snag with uretprobes", results["fast"])


def real_returns(table):
    """The peer is snag's own use of uretprobes, since bpftrace needs minutes for so many probes."""
    script = ("import ast, inspect, json, sys\nsource = inspect.getsource(json.decoder)\n"
              "for _ in sys.stdin: json.dumps(ast.dump(ast.parse(source))); print('done', flush=True)")
    measure(table, "python3", Workload(os.path.realpath(LIBRARIES["python3"]), "", "/usr/bin/python3", "-c", script))
    loop = "while read _; do for i in {1..300}; do a[i]=${i//1/x}$((i * i)); done; echo done; done"
    measure(table, "libc, under bash", Workload(LIBRARIES["libc"], "", "bash", "-c", loop))
    with tempfile.TemporaryDirectory() as folder:
        shutil.chown(folder, "nobody")
        as_nobody = {"user": "nobody", "cwd": folder}
        run(POSTGRES_PROGRAMS / "initdb", "--no-sync", "data", **as_nobody)
        query = ("select min('done') from (select relkind, count(*) from pg_class c join pg_attribute a "
                 "on attrelid = c.oid group by 1 order by 2) t")
        server = ["stdbuf", "-oL", LIBRARIES["postgres"], "--single", "-F", "-D", "data", "postgres"]
        measure(table, "PostgreSQL", Workload(LIBRARIES["postgres"], query, *server, **as_nobody))
