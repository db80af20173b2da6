"""System calls beside strace, and bytes in use beside valgrind."""

import os
import re

from harness import ROOT, SNAG, events, run, snag
from puppets import stacks_of, total
from table import seconds


def system_calls(table):
    """The build only preprocesses its sources, so that system calls are a share of its time that can be measured."""
    script = f"for file in {ROOT}/registry/*.h {ROOT}/user/base/*.h; do gcc -E $file $0 -o /dev/null; done"
    flags = f"-iquote {ROOT} -iquote {ROOT}/user " + run("pkg-config", "--cflags", "glib-2.0").stdout
    build = ["sh", "-c", f"date +%s.%N > times; {script}; date +%s.%N >> times", flags]

    def timed(*tracer):
        run("unshare", "-pf", "--mount-proc", "setarch", "-R", *tracer, *build)
        start, end = map(float, open("times").read().split())
        return end - start

    results = table.take_turns(
        alone=timed,
        snag=lambda: timed(SNAG, "trace", "-f", "--json", "-o", "ours", "--count", "syscall:*", "--"),
        strace=lambda: timed("strace", "-f", "-c", "-U", "name,calls,errors", "-o", "theirs"),
    )
    theirs = {row[0]: [int(row[1]), int(row[2]) if row[2:] else 0]
              for row in map(str.split, open("theirs").read().splitlines()[2:-2])}
    ours = {row["function"]: [row["count"], row["errors"]] for row in events(open("ours").read(), "count")}
    # strace counts the exec that begins the command, and no call that never returns.
    ours["execve"][0] += 1
    equal = sum(ours[name] == theirs[name] for name in theirs)
    calls = sum(count for count, _ in theirs.values())
    table.figure(f"kinds of system call, of {calls:,} calls, whose counts and errors equal strace's",
                 f"{equal} of {len(theirs)}")
    added = {tool: [(took - alone) / calls * 1e6 for took, alone in zip(results[tool], results["alone"])]
             for tool in results}
    table.compare("time that counting adds to each", "µs", added["snag"], "strace -c", added["strace"])


def heaps(table):
    programs = {
        "bash": ["bash", "-c", "for i in {1..3000}; do a[i]=$i; done"],
        "perl": ["perl", "-e", "my %h; $h{$_} = [1 .. 9] for 1 .. 3000"],
        "python3": ["/usr/bin/python3", "-c", "import json, os; kept = [bytes(600) for _ in range(3000)]; os._exit(0)"],
    }
    environment = {"PATH": os.environ["PATH"], "LC_ALL": "C", "PERL_HASH_SEED": "1", "PYTHONHASHSEED": "1"}
    # A program may keep a copy of its environment, so snag's run gets the one that valgrind makes.
    seen = dict(line.split("=", 1) for line in run("valgrind", "-q", "env", env=environment).stdout.splitlines())
    for name, command in programs.items():
        valgrind = ["valgrind", "--run-libc-freeres=no", *command]
        report = run(*valgrind, env=environment).stderr
        theirs = int(re.search(r"in use at exit: ([\d,]+) bytes", report)[1].replace(",", ""))
        snag("record", "--heap", "--", *command, env=seen)
        ours = total(stacks_of())
        table.line(f"bytes that {name} has in use at its end", f"{ours:,}", f"valgrind: {theirs:,}",
                   f"{ours / theirs:.4f}")
        results = table.take_turns(snag=lambda: seconds(SNAG, "record", "--heap", "--", *command, env=seen),
                                   valgrind=lambda: seconds(*valgrind, env=environment))
        table.compare("that whole run", "s", results["snag"], "valgrind", results["valgrind"])
