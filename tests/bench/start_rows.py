"""What reading debug information costs snag itself."""

import os

from harness import SNAG, run

UNIT = """#include <map>
#include <regex>
#include <string>
int UNIT(const std::string &text) { std::map<int, std::regex> all; all[1] = text; return all.size(); }"""


def usage_of(*command, expected=""):
    """Seconds in all, seconds of CPU, and peak megabytes."""
    result = run("/usr/bin/time", "-f", "%e %U %S %M", "-o", "usage", *command)
    assert expected in result.stdout, result
    elapsed, user, system, peak = map(float, open("usage").read().split())
    return elapsed, user + system, peak / 1024


def compare(table, results, peer, **rows):
    for part, work in rows.items():
        index, unit = {"elapsed": (0, "s"), "cpu": (1, "s"), "memory": (2, "MB")}[part]
        ours, theirs = ([usage[index] for usage in results[tool]] for tool in ("snag", "peer"))
        table.compare(work, unit, ours, peer, theirs)


def debug_file(table):
    """The target is the shell's child, so its own time and memory are in no figure."""
    script = "/usr/bin/python3 -c 'import ast, inspect\nwhile True: ast.parse(inspect.getsource(inspect))'"
    target = int(run("sh", "-c", f"timeout 300 {script} > /dev/null 2>&1 & sleep 0.5; pgrep -P $!").stdout)
    perf = (f"perf record -q -N -F 999 --call-graph dwarf -o perf.data -p {target} sleep 2 && "
            "perf script --no-inline -i perf.data > /dev/null")
    try:
        results = table.take_turns(snag=lambda: usage_of(SNAG, "record", "-d", 2, "-p", target),
                                   peer=lambda: usage_of("sh", "-c", perf))
    finally:
        os.kill(target, 9)
    compare(table, results, "perf, with no lines", cpu="CPU time to profile python3 for 2 s, with its debug file",
            memory="the peak memory of that")


def build_large():
    """One unit of C++ with much DWARF, linked many times under other names."""
    run("g++", "-g", "-O1", "-c", "-x", "c++", "-", "-DUNIT=unit", "-o", "unit.o", input=UNIT)
    run("objcopy", "--wildcard", "--localize-symbol=_Z4unit*", "unit.o")
    run("g++", "-g", "-O1", "-c", "-x", "c++", "-", "-o", "main.o",
        input="[[gnu::noipa]] int serve(int request) { return request; }\nint main() { return serve(42) != 42; }")
    sections = (line.split() for line in run("size", "-A", "unit.o").stdout.splitlines() if line.startswith(".debug"))
    size = sum(int(size) for name, size, _ in sections if "str" not in name)
    copies = ["unit.o"] * (350_000_000 // size // 2)
    run("g++", "-fuse-ld=lld", *copies, "main.o", *copies, "-o", "large", timeout=600)
    return os.path.getsize("large")


def large_binary(table):
    size = f"{build_large() / 1e6:.0f} MB"
    gdb = ["gdb", "-nx", "-batch", "-ex", "break serve", "-ex", "run", "./large"]
    commands = {"trace": ["trace", "large:serve"], "debug": ["debug", "--batch", "-b", "large:serve", "-x", "continue"]}
    for name, arguments in commands.items():
        results = table.take_turns(snag=lambda: usage_of(SNAG, *arguments, "--", "./large", expected="request=42"),
                                   peer=lambda: usage_of(*gdb, expected="=42)"))
        compare(table, results, "gdb", elapsed=f"a whole `{name}` of one call in a binary of {size}",
                memory="the peak memory of that")
    os.remove("large")
