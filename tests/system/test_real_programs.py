"""Debian's own programs, each driven to make exactly 1,000 calls."""

import glob
import shutil
import tempfile
from pathlib import Path

import pytest
from harness import counts, events, run, snag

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
