"""Debian's own programs, each driven to make exactly 1,000 calls."""

import glob
import os
import shutil
import tempfile
from pathlib import Path

import pytest
from harness import SNAG, counts, events, run, snag

pytestmark = pytest.mark.usefixtures("bpf")
DIVMOD = ("-I", "-S", "-c", "[divmod(i, 7) for i in range(1000)]")


def trace_count(probe, *command, **options):
    return snag("trace", "--count", "--json", "-o", "counts.json", probe, "--", *command, **options)


def counted():
    return Path("counts.json").read_text()


@pytest.mark.parametrize("python", ["/usr/bin/python3-dbg", "/usr/bin/python3"])
def test_python_with_its_own_dwarf_or_a_debug_file(python):
    trace_count("builtin_divmod", python, *DIVMOD)
    assert counts(counted()) == {"builtin_divmod": 1000}


def test_python_function_that_is_only_called_inlined():
    trace_count("PyNumber_Divmod", "/usr/bin/python3", *DIVMOD)
    [count] = events(counted(), "count")
    assert (count["function"], count["count"]) == ("PyNumber_Divmod", 1000)
    assert count["inlined_sites"] >= 1


@pytest.fixture(scope="module")
def postgres():
    """The command for a single-user server, which opens no socket, on a cluster of its own. It refuses to be root."""
    programs = Path(max(glob.glob("/usr/lib/postgresql/*/bin")))
    as_nobody = ("setpriv", "--reuid=nobody", "--regid=nogroup", "--clear-groups")
    with tempfile.TemporaryDirectory(prefix="snag-postgres-") as cluster:
        shutil.chown(cluster, "nobody")
        run(*as_nobody, programs / "initdb", "--no-sync", "--no-locale", "-D", cluster, cwd="/")
        yield ("env", "-C", "/", *as_nobody, programs / "postgres", "--single", "-F", "-D", cluster, "postgres")


@pytest.mark.parametrize("probe", ["postgres:standard_ExecutorRun", "usdt:postgres:postgresql:query__start"])
def test_postgres(postgres, probe):
    trace_count(probe, *postgres, input="select 1;\n" * 1000)
    assert list(counts(counted()).values()) == [1000]


def test_node_moves_its_probed_code_to_large_pages(bpf):
    def trace(*flags):
        return snag("trace", "--count", "--json", "uv_run", "--", "node", *flags, "-e", "1")

    moved = trace("--use-largepages=on")
    assert counts(moved.stdout) == counts(trace().stdout) or "counts are incomplete" in moved.stderr


@pytest.mark.parametrize("probe", ["uv_*", "v8::internal::*", "Builtins_*", "Builtins_RegExpInterpreterTrampoline"])
def test_the_code_that_node_has_moved_is_that_of_its_file(start, bpf, probe):
    script = 'console.log(process.pid); require("fs").readFileSync(0)'
    node = ["node", "--use-largepages=on", "-e", script]
    tracer = start(SNAG, "trace", "--count", "-o", "out", f"node:{probe}", "--", *node)
    pid = int(tracer.read_line())
    rows = [line.split() for line in Path(f"/proc/{pid}/maps").read_text().splitlines()]
    base = int(rows[0][0].split("-")[0], 16)
    moved = next(row for row in rows if (row[1], row[4]) == ("r-xp", "0"))
    start, end = (int(address, 16) for address in moved[0].split("-"))
    with open(f"/proc/{pid}/mem", "rb") as memory, open(f"/proc/{pid}/exe", "rb") as file:
        is_equal = os.pread(memory.fileno(), end - start, start) == os.pread(file.fileno(), end - start, start - base)
    assert is_equal and end - start > 1 << 20
    assert "counts are incomplete" in tracer.finish().stderr


def test_a_node_that_has_moved_its_code_already_is_refused(start_ready):
    node = start_ready("node", "--use-largepages=on", "-e", 'console.log("ready"); require("fs").readFileSync(0)')
    result = snag("trace", "--count", "-d", 0.1, "uv_fs_stat", "-p", node.pid, status=1)
    assert "runs a copy of that code of node" in result.stderr and not result.stdout
