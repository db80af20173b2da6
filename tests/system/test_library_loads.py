"""What a dlopen() in an attached process costs it: when it is held, and how much snag reads for it."""

import json
import mmap
import re
import shutil
import time
from pathlib import Path

import pytest
import threads
from harness import counts, run, wait_until
from puppets import ATTACHES_IN_TIME, links_of, paused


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
def test_a_thread_is_held_only_where_a_probe_could_match(puppet, attach, plugins, probe, holds, go_alone):
    if holds:
        go_alone()  # See ATTACHES_IN_TIME.
    target = puppet()
    tracer = attach("trace", "--count", probe, "-p", target.pid)
    for plugin in plugins:
        target.order("open", plugin)
    assert holds <= holds_by(tracer) <= 2 * holds


@ATTACHES_IN_TIME
@pytest.mark.parametrize("in_child", [False, True])
def test_a_probed_library_that_comes_back_is_awaited(puppet, attach, plugins, in_child):
    target = puppet()
    target.order("keep", plugins[0])
    tracer = attach("trace", "--count", "--json", "plugin_work", *["-f"] * in_child, "-p", target.pid)
    target.order("drop", 0)
    if in_child:
        links = links_of(tracer)
        target.order("fork", 0)
        wait_until(lambda: links_of(tracer) > links, "the child's gate")
    target.order("open", plugins[1])
    result = tracer.interrupt()
    assert counts(result.stdout) == {"plugin_work": 11} and "late" not in result.stderr, result.stderr


@ATTACHES_IN_TIME
def test_a_library_that_went_while_another_was_awaited_is_awaited_too(puppet, attach, build, plugins):
    other = build("engine/plugin.c", "-shared", "-fPIC", "-Dplugin_work=other_work", name="libother.so")
    target = puppet()
    target.order("keep", plugins[0])
    tracer = attach("trace", "--count", "--json", "plugin_work", "libother:other_work", "-p", target.pid)
    time.sleep(0.05)  # Past snag's first upkeep, which would find out about the unloading.
    target.order("drop", 0)
    assert target.order("cover", mmap.PROT_READ)  # Another library in its place would tell snag that it has gone.
    target.order("keep", other)
    target.order("open", plugins[1])
    result = tracer.interrupt()
    assert counts(result.stdout) == {"plugin_work": 11, "other_work": 1} and "late" not in result.stderr, result.stderr


def test_code_in_the_place_of_an_unloaded_library_does_not_pass_for_it(puppet, attach, start, plugins):
    target = puppet()
    target.order("keep", plugins[0])
    tracer = attach("trace", "--count", "plugin_work", "-p", target.pid)
    debugger = start("gdb", "-nx", "-q", "-p", tracer.pid)

    def run_snag_until(function):
        debugger.send(f"tbreak {function}\ncontinue\necho \\nstopped\\n")
        wait_until(lambda: debugger.read_line() == "stopped", f"snag to reach {function}")

    # The new code comes after snag has read the kernel's news, and before it looks at the mappings.
    run_snag_until("gatekeeper_upkeep")
    target.order("drop", 0)
    assert target.order("cover", mmap.PROT_READ | mmap.PROT_EXEC)
    run_snag_until("targets_upkeep")
    target.order("open", plugins[1])
    assert holds_by(tracer) == 1


@ATTACHES_IN_TIME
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
