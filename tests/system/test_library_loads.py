"""What a dlopen() in an attached process costs it: when it is held, and how much snag reads for it."""

import json
import re
import shutil
import time
from pathlib import Path

import pytest
import threads
from harness import counts, run, wait_until
from puppets import paused


@pytest.fixture
def plugins(build):
    """Files that no process has loaded before."""
    built = build("engine/plugin.c", "-shared", "-fPIC", name="libplugin.so")
    return [Path(shutil.copy(built, f"libplugin{n}.so")).resolve() for n in range(10)]


def hold_table_of(tracer):
    """The `struct hold_table` that snag shares with BPF, as bpftool reads it from the kernel."""
    details = "".join(path.read_text() for path in Path(f"/proc/{tracer.pid}/fdinfo").iterdir())
    own_maps = {int(number) for number in re.findall(r"map_id:\s*(\d+)", details)}
    for number in sorted(own_maps):
        if json.loads(run("bpftool", "-j", "map", "show", "id", number).stdout)["name"] == "state":
            return json.loads(run("bpftool", "map", "dump", "id", number).stdout)[0]["value"]["holds"]


def holds_by(tracer):
    """How many times BPF has made a thread wait."""
    return hold_table_of(tracer)["tickets_issued"]


def bytes_read_by(tracer):
    return int(re.search(r"rchar: (\d+)", Path(f"/proc/{tracer.pid}/io").read_text())[1])


@pytest.mark.parametrize("probe, holds", [("work", 0), ("puppet:wor*", 0), ("libc:creat", 0), ("*work", 10)])
def test_a_thread_is_held_only_where_a_probe_could_match(puppet, attach, plugins, probe, holds):
    target = puppet()
    tracer = attach("trace", "--count", probe, "-p", target.pid)
    for plugin in plugins:
        target.order("open", plugin)
    assert holds <= holds_by(tracer) <= 2 * holds


def test_a_probed_library_that_comes_back_is_awaited(puppet, attach, plugins):
    target = puppet()
    target.order("keep", plugins[0])
    tracer = attach("trace", "--count", "--json", "plugin_work", "-p", target.pid)
    target.order("drop", 0)
    target.order("open", plugins[1])
    result = tracer.interrupt()
    assert counts(result.stdout) == {"plugin_work": 11} and "late" not in result.stderr


def test_a_paused_snag_is_waited_for_once(puppet, attach, plugins):
    target = puppet()
    tracer = attach("trace", "--count", "--json", "*work", "-p", target.pid)
    with paused(tracer):
        for plugin in plugins[1:]:
            target.order("open", plugin)
        assert holds_by(tracer) == 1
    wait_until(lambda: not any(hold_table_of(tracer)["is_unresponsive"]), "snag to tell BPF that it is back")
    threads.wait_in_system_call(tracer.pid, threads.POLL, threads.PPOLL)
    target.order("open", plugins[0])
    result = tracer.interrupt()
    assert counts(result.stdout)["plugin_work"] == 11 and "late" in result.stderr


@pytest.mark.parametrize("probe", ["work", "*work"])
def test_the_mappings_are_not_read_again(puppet, attach, plugins, probe):
    target = puppet()
    target.order("scatter", 20_000)
    size_of_maps = len(Path(f"/proc/{target.pid}/maps").read_text())
    tracer = attach("trace", "--count", probe, "-p", target.pid)
    before = bytes_read_by(tracer)
    for plugin in plugins:
        target.order("keep", plugin)
    time.sleep(0.6)  # Two of snag's periodic upkeeps, which may read the mappings only after a dlclose.
    assert bytes_read_by(tracer) - before < size_of_maps


@pytest.mark.parametrize("probe", ["work", "*work"])
def test_the_mappings_are_not_read_for_each_dlclose(puppet, attach, plugins, probe):
    target = puppet()
    target.order("scatter", 20_000)
    size_of_maps = len(Path(f"/proc/{target.pid}/maps").read_text())
    tracer = attach("trace", "--count", probe, "-p", target.pid)
    before = bytes_read_by(tracer)
    for plugin in plugins:
        target.order("open", plugin)
    # A periodic upkeep may come in between, and then reads the mappings once for all the dlcloses so far.
    assert bytes_read_by(tracer) - before < 3 * size_of_maps
