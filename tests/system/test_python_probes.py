"""py: probes count exactly, or are refused."""

import pytest
from harness import counts, events, functions, run, snag
from runtimes import MANAGED, each_python

pytestmark = pytest.mark.usefixtures("bpf")
CALLS = MANAGED / "calls.py"


def is_refused(python):
    """A free-threaded CPython of 3.14 or later gives each thread its own bytecode."""
    script = "import sys; print(sys.version_info >= (3, 14) and 't' in sys.abiflags)"
    return run(python, "-c", script).stdout == "True\n"


@each_python
@pytest.mark.parametrize("names", [["plain", "decorated", "held", "Shop.order"], ["Shop.tax", "recurse", "outer"]],
                         ids=["first", "second"])
def test_counts_are_exact(start_ready, start, attach, python, names):
    target = start_ready(python, CALLS, "wait")
    command = ["trace", "--json", "--count", *(f"py:__main__.{name}" for name in names), "-p", target.pid]
    if is_refused(python):
        assert "free-threaded" in snag(*command, status=1).stderr
        return
    if "plain" in names and run(python, "-V").stdout.startswith("Python 3.10."):
        # There, equal functions share their bytecode, which can take the probe of only one.
        assert "another probe is on it" in snag(*command, status=1).stderr
        command = [word for word in command if not str(word).endswith(("decorated", "held"))]
        names = ["plain", "Shop.order"]
    tracer = attach(*command)
    target.send()
    target.finish()
    assert counts(tracer.finish().stdout) == {f"__main__.{name}": 5000 for name in names}


def test_conditions_keys_and_stacks_in_a_launched_command():
    command = ["--", "/usr/bin/python3", CALLS]
    rows = events(snag("trace", "--json", "--by", "name", "py:__main__.plain if number >= 0", *command).stdout, "count")
    assert {row["key"][0]: row["count"] for row in rows} == {"name0": 2450, "name1": 2450}
    [call] = events(snag("trace", "--json", "--stack", "py:__main__.plain if number == -3", *command).stdout, "call")
    assert call["args"] == {"number": -3, "name": "name1", "flag": False} and "work" in functions(call)


def test_simple_arguments_are_shown():
    calls = events(snag("trace", "--json", "py:__main__.show", "--", "/usr/bin/python3", CALLS).stdout, "call")
    assert [call["args"]["value"] for call in calls][:4] == [0, -7, 1 << 40, -(1 << 59)]
    assert [call["args"]["value"] for call in calls][7:10] == [1.5, "", "größe €"] and len(calls) == 13


@pytest.mark.parametrize("probe, status, cause", [("py:plain", 2, "MODULE.FUNCTION"), ("py:__main__.plian", 1, "plian"),
                                                  ("py:sys.exit", 1, "exit")])
def test_refusals(start_ready, probe, status, cause):
    target = start_ready("/usr/bin/python3", CALLS, "wait")
    assert cause in snag("trace", probe, "-d", 0.1, "-p", target.pid, status=status).stderr
