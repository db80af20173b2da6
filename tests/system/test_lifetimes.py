"""What snag holds for a process, a library or a probe goes when that does, and not before."""

import glob
import os
import shutil
import time
from pathlib import Path

import pytest
from harness import PLAIN_SNAG, SNAG, TIMEOUT, counts, events, folded, run, snag, wait_until
from jit_runtimes import WORK, runtime_fixture
from jit_workloads import leaving_its_pid, remove_perf_map
from puppets import ATTACHES_IN_TIME, Puppet, links_of, stacks_of, summary, total
from runtimes import unknown_java
from service_client import serve
from stop_client import Debugger
from work_counts import COUNTED_SNAG, assert_linear

pytestmark = pytest.mark.usefixtures("bpf")
runtime = pytest.fixture(runtime_fixture, name="runtime")


@pytest.fixture
def lifetimes(build):
    """A copy of its own, since probes for everyone would reach other tests' processes."""
    return Path(shutil.copy(build("engine/lifetimes.c", "-O2", "-g"), ".")).resolve()


@pytest.fixture
def java(start, request):
    request.addfinalizer(remove_perf_map)
    process = start(*leaving_its_pid(*unknown_java(), "-XX:+PreserveFramePointer", WORK / "Work.java"))
    assert process.read_line() == "ready"
    return process


def test_calls_of_dead_processes_leave_room(lifetimes):
    result = snag("trace", "-f", "--hist", "--json", "lifetimes:descend", "--", lifetimes, "exits", 700)
    [histogram] = events(result.stdout, "histogram")
    assert (histogram["count"], summary(result)["lost"]) == (1000, 0)


def test_deferred_calls_of_dead_processes_leave_room(lifetimes):
    result = snag("trace", "-f", "--json", "lifetimes:descend if retval == 0", "--", lifetimes, "exits", 700)
    assert (len(events(result.stdout, "return")), summary(result)["lost"]) == (1000, 0)


def test_sites_go_with_their_library(puppet_program):
    function = ".type plug_{0}, @function; plug_{0}: push %rax; pop %rax; ret; .size plug_{0}, . - plug_{0}\n"
    entry = ".section .note.GNU-stack; .text; .globl plugin_work; plugin_work: jmp plug_7\n"
    Path("plug.s").write_text(entry + "".join(map(function.format, range(3000))))
    run("gcc", "-shared", "plug.s", "-o", "plug.so")
    orders = "".join(f"open {os.path.abspath(shutil.copy('plug.so', f'libplug{n}.so'))}\n" for n in range(60))
    result = snag("trace", "--count", "--json", "plug_*", "--", puppet_program, input=orders, timeout=3 * TIMEOUT)
    assert {name: count for name, count in counts(result.stdout).items() if count} == {"plug_7": 600}


def test_programs_that_a_build_deletes_are_let_go(start, puppet_program):
    script = 'echo ready; read _; for n in $(seq 100); do cp "$0" p$n; echo call 1 | ./p$n >/dev/null; rm p$n; done'
    command = ["sh", "-c", f"{script}; echo done; read _; true", puppet_program]
    tracer = start(SNAG, "trace", "-f", "--count", "-o", "out", "p*[0-9]:work", "--", *command)
    assert tracer.read_line() == "ready"
    before = links_of(tracer)
    tracer.send()
    assert tracer.read_line() == "done"
    wait_until(lambda: links_of(tracer) <= before, "the closing of the links")
    wait_until(lambda: "(deleted)" not in run("ls", "-l", f"/proc/{tracer.pid}/fd", status=None).stdout, "the files")
    tracer.finish(None)


def test_conditions_come_and_go_beyond_the_room_for_bytecode(start, shop):
    server = serve(start, "-p", shop.pid)
    with Debugger("snag.sock") as debugger:
        debugger.call("RemoveBreakpoint", breakpointId=debugger.add("tax"))
        before = links_of(server)
        # Each is near the limit of 4,096 operations, and there is room for 262,144.
        for turn in range(1, 140):
            tests = [f"amount == {-turn * 500 - n}" for n in range(300)]
            condition = " || ".join(f"({' || '.join(tests[n:n + 20])})" for n in range(0, 300, 20))
            debugger.call("RemoveBreakpoint", breakpointId=debugger.add(f"tax if {condition}"))
        wait_until(lambda: links_of(server) <= before, "the closing of the links")
        debugger.add("tax if amount == 20")
        shop.send("order 1\norder 2")
        assert debugger.hit() and debugger.read("amount") == 20


def test_a_stop_outlasts_the_library_that_it_is_in(start, start_ready, lifetimes, plugin):
    target = start_ready(lifetimes, "unload", plugin)
    server = serve(start, "-p", target.pid)
    with Debugger("snag.sock") as debugger:
        debugger.add("discount")
        target.send()
        before = [frame.function for frame in debugger.hit().invocation.frames]
        target.send()
        debugger.event("ModuleUnloaded", lambda event: event.module.name == plugin.name)
        time.sleep(2)  # The registry keeps an ended region for a second, and nothing shows when it forgets it.
        [stopped] = [thread for thread in debugger.call("ListInvocations").invocations if thread.frames]
        assert [frame.function for frame in stopped.frames] == before and before[:2] == ["discount", "call_plugin"]
        assert debugger.read("amount") == 30
    target.kill()
    server.finish(None)


def test_a_profile_of_the_service_has_the_samples_that_await_names(start, java):
    serve(start, "-p", java.pid)
    with Debugger("snag.sock") as debugger:
        debugger.call("StartProfiling")
        java.send()
        assert java.read_line() == "done"
        reply = debugger.call("StopProfiling")
    Path("snag.data").write_bytes(bytes(reply.capture))
    assert total(stacks_of()) == reply.sampleCount and total(stacks_of(), "[unknown]_[j]") > 100


def test_samples_await_names_beyond_the_renewal_of_the_stacks(java, attach):
    recorder = attach("record", "-o", "out.folded", "-p", java.pid)
    java.send()
    assert java.read_line() == "done"
    time.sleep(63)  # The table of stacks is renewed each minute.
    run("jcmd", java.pid, "Compiler.perfmap")
    recorder.interrupt()
    stacks = folded(Path("out.folded").read_text())
    named = sum(weight for frames, weight in stacks if "Work.fib" in ";".join(frames))
    assert named > 100 and total(stacks, "[unknown]_[j]") < 0.02 * named


def test_a_long_wait_is_shared_among_the_rotated_files(puppet, attach):
    recorder = attach("record", "--off-cpu", "--rotate", 0.25, "-o", "run.data", "-p", puppet().pid)
    wait_until(lambda: len(glob.glob("run.*.data")) >= 6, "six files")
    recorder.interrupt()
    waited = [total(stacks_of(name)) for name in sorted(glob.glob("run.*.data"))]
    assert set(waited[1:-1]) == {250_000_000} and max(waited) == 250_000_000


@pytest.mark.parametrize("mode", ["gdb", "ark", "jitdump"])
@pytest.mark.plain
def test_registrations_take_linear_work(runtime, start, mode):
    def watch(count):
        target = runtime(mode)
        watcher = start(*COUNTED_SNAG, "jit", "--watch", "-o", "seen", "-p", target.pid).wait_for_error_text("attached")
        target.do(f"fill {count}")
        watcher.interrupt()
        assert len(Path("seen").read_text().split("fill_")) == count + 1

    assert_linear(watch, 2000)


@pytest.mark.plain
def test_debugging_takes_work_linear_in_the_jit_objects(runtime, start):
    def debug(count):
        target = runtime("gdb")
        server = start(*COUNTED_SNAG, "serve", "--socket", "snag.sock", "-p", target.pid)
        server.wait_for_error_text("listening")
        with Debugger("snag.sock") as debugger:
            debugger.call("GetStatus")
            target.do(f"fill {count}")
            [context] = debugger.call("ListContexts").contexts
            assert len(context.modules) > count
        server.interrupt()

    assert_linear(debug, 1500)


@pytest.mark.plain
def test_stacks_that_all_differ_take_little_memory(lifetimes):
    def megabytes(*arguments):
        run("/usr/bin/time", "-f", "%M", "-o", "peak", PLAIN_SNAG, *arguments, timeout=3 * TIMEOUT)
        return int(Path("peak").read_text()) >> 10

    for output in ("live.svg", "snag.data"):
        assert megabytes("record", "-F", 5000, "-o", output, "--", lifetimes, "stacks", 10) < 300
    assert megabytes("report", "-o", "later.svg") < 300
    assert int(snag("report").stdout.split()[1]) > 35000


def test_attaching_amid_threads_that_come_and_go_ends_with_the_target(start_ready, attach, lifetimes):
    for _ in range(15):
        target = start_ready(lifetimes, "threads", 4)
        tracer = attach("trace", "--count", "descend", "-p", target.pid)
        target.finish()
        tracer.finish()


OVERLAY_TWINS = """
for name in aaaa bbbb; do
    mkdir $name && mount -t tmpfs tmpfs $name && mkdir $name/lower $name/empty $name/merged
    cp $name.built $name/lower/twin && touch -d 2020-01-01 $name/lower/twin
    mount -t overlay overlay -o lowerdir=$name/lower:$name/empty $name/merged
done
[ "$(stat -c '%i %s %y' aaaa/merged/twin)" = "$(stat -c '%i %s %y' bbbb/merged/twin)" ]
"$0" record -f -- sh -c 'for name in aaaa bbbb; do echo spin 300 | $name/merged/twin; done'
"""


def test_overlay_files_with_equal_inode_size_and_time_have_their_own_symbols(build):
    for name in ("aaaa", "bbbb"):
        shutil.copy(build("engine/puppet.c", "-O2", f"-DSPINNER={name}"), f"{name}.built")
    run("unshare", "--mount", "sh", "-ec", OVERLAY_TWINS, SNAG)
    assert total(stacks_of(), "aaaa") > 100 and total(stacks_of(), "bbbb") > 100


@ATTACHES_IN_TIME
def test_a_library_that_is_rewritten_in_place_loses_its_probes(puppet, attach, build):
    library = os.path.abspath(shutil.copy(build("engine/plugin.c", "-shared", "-fPIC"), "libplugin.so"))
    other = build("engine/plugin.c", "-shared", "-fPIC", "-O2", "-fpatchable-function-entry=3")
    target = puppet()
    tracer = attach("trace", "--count", "--json", "libplugin:plugin_work", "-p", target.pid)
    target.order("open", library)
    before = links_of(tracer)
    shutil.copyfile(other, library)
    wait_until(lambda: links_of(tracer) < before, "the lifting")
    target.order("open", library)
    result = tracer.interrupt()
    assert counts(result.stdout) == {"plugin_work": 22} and "rewritten in place" in result.stderr


def test_files_that_come_back_after_their_probes_were_freed_count_once(puppet_program, build):
    plugin = build("engine/plugin.c", "-shared", "-fPIC")
    orders = "".join(f"open {os.path.abspath(shutil.copy(plugin, f'libround{n}.so'))}\n" for n in range(70)) * 4
    result = snag("trace", "--count", "--json", "libround*:plugin_work", "--", puppet_program, input=orders)
    assert counts(result.stdout) == {"plugin_work": 70 * 4 * 11}


@pytest.mark.parametrize("module", ["libtouched", "./libtouched.so"])
def test_a_file_that_is_touched_counts_once(start, puppet_program, build, module):
    library = os.path.abspath(shutil.copy(build("engine/plugin.c", "-shared", "-fPIC"), "libtouched.so"))
    target = Puppet(start(SNAG, "trace", "--count", "--json", f"{module}:plugin_work", "--", puppet_program))
    for second in range(4):
        target.order("open", library)
        os.utime(library, (second, second))
    assert counts(target.finish().stdout) == {"plugin_work": 44}
