"""Stopping, stepping and editing threads, and what that must never do to the target."""

import collections
import concurrent.futures
import contextlib
import os
import random
import select
import signal
import threading
from pathlib import Path

import pytest
import threads
from harness import PLAIN_SNAG, TIMEOUT, Process, events, functions, line_with, run, wait_until
from jit_runtimes import postgres
from service_client import ServiceError, bindings, python_value, python_values, serve
from stop_client import Debugger
from threads import EPOLL_WAIT, READ

KILL_TRIALS = int(os.environ.get("SNAG_KILL_TRIALS", "100"))
KILL_TARGETS = max(1, min(10, KILL_TRIALS // 10))
TORMENTS = ["edit", "suspend", "Instruction", "Over", "Into"]
PLAIN, OPTIMIZED, HARDENED = ("-O0",), ("-O2",), ("-O2", "-fcf-protection")


def line_of(mark):
    return line_with(f"/* {mark} */", "stops/served.c")


@pytest.fixture
def debug(start, bpf):
    """debug(PID) gives a Debugger on a new service, which is its `server`."""
    with contextlib.ExitStack() as stack:

        def attach(pid):
            server = serve(start, "-p", pid)
            debugger = stack.enter_context(Debugger("snag.sock"))
            debugger.server = server
            return debugger

        yield attach


@pytest.fixture
def served(start_ready, build):
    return lambda flags=OPTIMIZED: start_ready(build("stops/served.c", "-g", *flags))


@pytest.fixture
def stop_in(served, debug):
    """stop_in(PROBE, SCENARIO) gives a target that has hit the breakpoint, and its Debugger."""

    def stop(probe, scenario, flags=OPTIMIZED, **fields):
        target = served(flags)
        debugger = debug(target.pid)
        debugger.add(probe if ":" in probe else f"served:{probe}", **fields)
        target.send(scenario)
        debugger.hit()
        return target, debugger

    return stop


def result(target, debugger):
    debugger.resume()
    return int(target.read_line())


def test_batch_prints_the_stack_and_stops_no_other_thread(served, attach):
    target = served()
    threads.wait_in_system_call(target.pid, READ)
    debugger = attach("debug", "--batch", "--json", "-b", "triple", "-x", "continue", "-x", "bt", "-p", target.pid)
    target.send("background")
    assert target.read_line() == "0"
    (stop,) = events(debugger.finish().stdout, "stop")
    assert stop["tid"] != target.pid and functions(stop)[:2] == ["triple", "call_triple"]
    target.send("triple")
    assert target.finish().stdout == "15\n"


@pytest.mark.parametrize("flags", [PLAIN, OPTIMIZED, HARDENED], ids=" ".join)
def test_setting_an_argument_changes_the_result(stop_in, flags):
    target, debugger = stop_in("triple", "triple", flags)
    assert debugger.read("value") == 5
    assert debugger.set("value", 100) == 100
    assert result(target, debugger) == 300
    target.send("triple")
    assert python_values(debugger.hit().arguments) == {"value": 5}
    assert result(target, debugger) == 15
    assert debugger.call("ListBreakpoints").breakpoints[0].hitCount == 2


def test_an_edit_is_not_hit_again_by_any_breakpoint_there(stop_in):
    target, debugger = stop_in("triple if value == 5", "triple")
    debugger.add("triple")
    debugger.set("value", 6)
    assert result(target, debugger) == 18
    assert [one.hitCount for one in debugger.call("ListBreakpoints").breakpoints] == [1, 0]


def test_floating_point_is_read_and_set(stop_in):
    target, debugger = stop_in("scale", "scale")
    assert debugger.read("factor") == 1.5
    debugger.set("factor", 20.5)
    assert python_value(debugger.step("Out").result) == 41.0
    assert result(target, debugger) == 41


@pytest.mark.parametrize("flags", [PLAIN, OPTIMIZED], ids=" ".join)
def test_outer_frames_are_read_and_set(stop_in, flags):
    """In the optimized build, one variable is still in its register, and a callee has saved the other's."""
    target, debugger = stop_in("triple", "outer", flags)
    assert [debugger.read("kept", frame) for frame in (1, 2)] == [100, 1000]
    assert [debugger.set("kept", 200, frame=1), debugger.set("kept", 5000, frame=2)] == [200, 5000]
    assert result(target, debugger) == 5203


def test_the_parent_sees_no_stop_and_blocked_signals_do_not_matter(stop_in):
    target, debugger = stop_in("triple", "masked")
    assert debugger.thread.tid != target.pid and threads.status(debugger.thread.tid, "State") == "t"
    assert threads.status(target.pid, "TracerPid") == "0"
    assert result(target, debugger) == 3
    debugger.suspend()
    assert os.waitid(os.P_PID, target.pid, os.WSTOPPED | os.WCONTINUED | os.WNOHANG) is None
    debugger.resume()
    assert os.waitid(os.P_PID, target.pid, os.WSTOPPED | os.WCONTINUED | os.WNOHANG) is None


def test_a_thread_suspended_in_epoll_wait_sees_no_eintr(served, debug):
    target = served()
    debugger = debug(target.pid)
    target.send("epoll")
    for _ in range(3):
        threads.wait_in_system_call(target.pid, EPOLL_WAIT)
        debugger.suspend()
        debugger.resume()
    target.send("triple")
    assert target.finish().stdout == "1\n15\n"


def test_a_thread_in_uninterruptible_sleep_is_suspended_at_once(served, debug):
    target = served()
    debugger = debug(target.pid)
    target.send("vfork")
    wait_until(lambda: threads.status(target.pid, "State") == "D", "the vfork")
    debugger.suspend()
    assert "vfork" in debugger.thread.frames[0].function
    target.send()
    wait_until(lambda: threads.status(target.pid, "State") == "t", "the stop at the return")
    assert result(target, debugger) == 1


def test_a_suspended_sleeper_is_untouched_until_it_wakes(served, debug):
    target = served()
    debugger = debug(target.pid)
    threads.wait_in_system_call(target.pid, READ)
    sleeps = threads.status(target.pid, "voluntary_ctxt_switches")
    debugger.suspend()
    before = [frame.address for frame in debugger.thread.frames]
    assert threads.is_untouched(target.pid) and threads.status(target.pid, "voluntary_ctxt_switches") == sleeps
    target.send("triple")
    wait_until(lambda: threads.status(target.pid, "State") == "t", "the stop at the return")
    assert [frame.address for frame in debugger.call("ListInvocations").invocations[0].frames] == before
    assert not select.select([target.popen.stdout], [], [], 0)[0]
    assert result(target, debugger) == 15


def test_a_suspended_sleeper_runs_no_signal_handler(served, debug):
    target = served()
    target.send("handle")
    assert target.read_line() == "1"
    debugger = debug(target.pid)
    threads.wait_in_system_call(target.pid, READ)
    debugger.suspend()
    target.popen.send_signal(signal.SIGUSR1)
    wait_until(lambda: threads.status(target.pid, "State") == "t", "the stop at the handler")
    assert not select.select([target.popen.stdout], [], [], 0)[0]
    debugger.resume()
    assert target.read_line() == "handled"


def test_a_resume_cancels_a_suspend_that_cannot_complete(served, debug):
    target = served()
    debugger = debug(target.pid)
    target.send("unreachable")
    wait_until(lambda: Path(f"/proc/{target.pid}/syscall").read_text().strip().endswith("004"), "the read")
    cancelled = debugger.send("SuspendInvocations")
    debugger.call("ResumeInvocations")
    with pytest.raises(ServiceError, match="Cancelled"):
        debugger.reply(cancelled)
    completed = debugger.send("SuspendInvocations")
    debugger.call("GetStatus")
    assert completed not in debugger.responses
    target.send()
    debugger.thread = debugger.reply(completed).invocations[0]
    assert debugger.thread.suspensionDepth == 1
    assert result(target, debugger) == 1


def test_a_signal_sent_during_a_stop_arrives(stop_in):
    target, debugger = stop_in("triple", "triple")
    target.popen.send_signal(signal.SIGUSR1)
    debugger.resume()
    target.finish(status=-signal.SIGUSR1)


def test_eight_threads_hit_at_once(served, debug):
    target = served()
    debugger = debug(target.pid)
    debugger.add("served:triple")
    target.send("eight")
    hits = [debugger.hit() for _ in range(8)]
    assert sorted(python_values(hit.arguments)["value"] for hit in hits) == list(range(1, 9))
    assert all(threads.status(hit.invocation.tid, "State") == "t" for hit in hits)
    debugger.call("ResumeInvocations")
    assert target.read_line() == "108"


def test_a_flood_with_stalled_readers_loses_no_stop(puppet, attach, debug):
    target = puppet()
    debugger = debug(target.pid)
    debugger.add("work if arg0 % 200000 == 199999")
    debugger.call("StartProfiling")
    # Nothing reads the tracer's output until the end.
    tracer = attach("trace", "--json", "--buffer", "64K", "work", "-p", target.pid)
    target.process.send("call 1000000")
    for number in range(199999, 1000000, 200000):
        assert python_values(debugger.hit().arguments)["arg0"] == number
        debugger.resume()
    assert target.process.read_line() == "0"
    assert debugger.call("GetStatus").missedStops == 0
    output = events(tracer.interrupt().stdout)
    delivered, lost = sum(event["event"] == "call" for event in output), output[-1]["lost"]
    assert delivered > 0 and lost > 0 and delivered + lost == 1000000


def test_exit_during_a_stop(stop_in):
    target, debugger = stop_in("triple", "background")
    target.send("exit")
    assert target.popen.wait(TIMEOUT) == 3
    debugger.event("InvocationUnregistered", lambda event: event.invocation.tid == debugger.thread.tid)
    debugger.event("TargetsEnded")


@pytest.mark.parametrize("first, second", [("background", "exec"), ("exec_in_thread", "")], ids=["leader", "other"])
def test_exec_during_a_stop(stop_in, first, second):
    target, debugger = stop_in("triple", first)
    target.send(second)
    while (line := target.read_line()) != "ready":
        assert line, "the target ended before its exec"
    context = debugger.event("ContextRegistered").contextId
    debugger.event("BreakpointResolved", lambda event: event.contextId == context)
    target.send("triple")
    assert debugger.hit().invocation.tid == target.pid
    assert result(target, debugger) == 15


def test_fork_during_a_stop(stop_in):
    target, debugger = stop_in("triple", "background")
    target.send("fork")
    assert [target.read_line(), target.read_line()] == ["0", "12"]
    assert debugger.read("value") == 0
    debugger.resume()
    target.finish()


def test_stepping_over_a_system_call_that_blocks_and_the_return_after_it(stop_in):
    target, debugger = stop_in("raw_read", "read")
    entry = debugger.top.address
    debugger.step("Instruction")
    assert debugger.top.address == entry + 2
    debugger.begin_step("Instruction")
    threads.wait_in_system_call(target.pid, READ)
    target.send()
    debugger.end_step()
    assert debugger.top.address == entry + 4
    debugger.step("Instruction")
    assert debugger.top.function != "raw_read"
    assert result(target, debugger) == 1


def test_a_suspend_ends_a_step_that_is_blocked(stop_in):
    target, debugger = stop_in("raw_read", "read")
    debugger.begin_step("Out")
    threads.wait_in_system_call(target.pid, READ)
    debugger.suspend()
    with pytest.raises(ServiceError, match="Cancelled"):
        debugger.end_step()
    debugger.begin_step("Instruction")
    target.send()
    debugger.end_step()
    assert debugger.top.function == "raw_read"
    debugger.resume()
    assert result(target, debugger) == 1


def test_stepping_over_pushf_leaves_no_trap_flag(stop_in):
    target, debugger = stop_in("flags_word", "trap_flag")
    entry = debugger.top.address
    assert [debugger.step("Instruction").invocation.frames[0].address - entry for _ in range(3)] == [2, 3, 4]
    assert result(target, debugger) == 0


@pytest.mark.parametrize("mark, name, before", [("store", "x", 1), ("global", "total", 0), ("update", "x", 5)])
def test_a_line_shows_the_values_from_before_it(stop_in, mark, name, before):
    target, debugger = stop_in(f"served.c:{line_of(mark)}", "lines", PLAIN)
    assert debugger.read(name) == before
    assert result(target, debugger) == 31


def test_an_update_in_place_is_never_run_twice(stop_in):
    target, debugger = stop_in(f"served.c:{line_of('update')}", "lines", PLAIN)
    with pytest.raises(ServiceError, match="step one instruction first"):
        debugger.set("x", 0)
    debugger.step("Instruction")
    assert debugger.read("x") == 7
    debugger.set("x", 10)
    assert result(target, debugger) == 43


def test_stepping_over_lines(stop_in):
    target, debugger = stop_in(f"served.c:{line_of('store')}", "lines", PLAIN)
    for mark, x in [("global", 5), ("update", 5), ("call", 7), ("loop", 28), ("body", 28), ("loop", 28)]:
        debugger.step("Over")
        assert (debugger.top.line, debugger.read("x")) == (line_of(mark), x)
    debugger.step("ToLine")
    assert (debugger.top.line, debugger.read("x")) == (line_of("last"), 31)
    assert result(target, debugger) == 31


def test_stepping_into_and_out(stop_in):
    target, debugger = stop_in(f"served.c:{line_of('call')}", "lines", PLAIN)
    assert python_values(debugger.step("Into").arguments) == {"value": 7}
    assert debugger.top.function == "triple"
    assert python_value(debugger.step("Out").result) == 21
    assert debugger.top.function == "lines"
    debugger.step("ToLine", line=line_of("last"))
    assert debugger.read("x") == 31
    assert result(target, debugger) == 31


def test_steps_keep_to_their_frame_in_recursion(stop_in):
    target, debugger = stop_in(f"served.c:{line_of('recurse')} if n == 3", "factorial", PLAIN, oneShot=True)
    debugger.step("Over")
    assert (debugger.top.line, debugger.read("n"), debugger.read("below")) == (line_of("multiply"), 3, 2)
    assert python_value(debugger.step("Out").result) == 6
    assert debugger.read("n") == 4
    assert result(target, debugger) == 24


@pytest.mark.parametrize("flags", [PLAIN, PLAIN + ("-fcf-protection",)], ids=" ".join)
def test_stepping_through_a_jump_table(stop_in, flags):
    target, debugger = stop_in(f"served.c:{line_of('switch')}", "choose", flags)
    debugger.step("Over")
    assert debugger.top.line == line_of("chosen")
    assert result(target, debugger) == 11


@pytest.mark.parametrize("flags", [PLAIN, OPTIMIZED], ids=" ".join)
def test_stepping_out_of_an_inlined_function(stop_in, flags):
    target, debugger = stop_in("triple", "inlining", flags, oneShot=True)
    assert [frame.function for frame in debugger.thread.frames[:3]] == ["triple", "inlined", "inlining"]
    debugger.step("Out", frameIndex=1)
    assert debugger.top.function == "inlining"
    assert result(target, debugger) == 58


def test_stepping_over_an_inlined_function(stop_in):
    target, debugger = stop_in(f"served.c:{line_of('inlining')}", "inlining", PLAIN, oneShot=True)
    while debugger.top.line != line_of("after inlining"):
        assert (debugger.top.function, debugger.top.line) == ("inlining", line_of("inlining"))
        debugger.step("Over")
    assert debugger.read("sum") == 19
    assert result(target, debugger) == 58


def test_a_later_hit_where_a_step_began_is_reported(stop_in):
    target, debugger = stop_in(f"served.c:{line_of('loop')}", "lines", PLAIN, oneShot=True)
    debugger.step("Over")
    debugger.set("x", 100)
    later = debugger.add(f"served.c:{line_of('body')} if i == 2")
    assert debugger.step("Out").breakpointId == later
    assert result(target, debugger) == 103


def test_a_breakpoint_ends_a_step(stop_in):
    target, debugger = stop_in(f"served.c:{line_of('call')}", "lines", PLAIN)
    inner = debugger.add("triple")
    assert debugger.step("Over").breakpointId == inner
    assert (debugger.top.function, debugger.thread.suspensionDepth) == ("triple", 1)
    assert result(target, debugger) == 31


def test_stepping_to_an_address_takes_only_whole_instructions(stop_in):
    target, debugger = stop_in("flags_word", "trap_flag")
    entry = debugger.top.address
    with pytest.raises(ServiceError, match="not the start of an instruction"):
        debugger.step("ToAddress", address=entry + 1)
    debugger.step("ToAddress", address=entry + 4)
    assert debugger.top.address == entry + 4
    assert result(target, debugger) == 0


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL], ids=lambda one: one.name)
@pytest.mark.parametrize("was_stopped", [False, True], ids=["running", "stopped"])
def test_the_end_of_snag_leaves_the_target_as_it_was(served, debug, ending, was_stopped):
    target = served()
    if was_stopped:
        target.popen.send_signal(signal.SIGSTOP)
        wait_until(lambda: threads.status(target.pid, "State") == "T", "the stop")
    debugger = debug(target.pid)
    debugger.add("triple")
    debugger.suspend()
    debugger.server.finish(status=None, send_signal=ending)
    wait_until(lambda: threads.status(target.pid, "State") == ("T" if was_stopped else "S"), "the earlier state")
    assert threads.status(target.pid, "TracerPid") == "0"
    target.send("triple")
    assert target.finish(send_signal=signal.SIGCONT).stdout == "15\n"


@pytest.mark.plain
def test_the_work_of_a_suspend_is_linear_in_threads(start_ready, build, bpf):
    def system_calls(thread_count):
        target = start_ready(build("stops/crowd.c"), thread_count)
        suspend = [PLAIN_SNAG, "debug", "--batch", "-x", "suspend", "-p", target.pid]
        run("strace", "-fc", "-U", "calls", "-o", "tally", *suspend)
        return int(Path("tally").read_text().split()[-2])

    assert system_calls(800) < 5 * system_calls(200)


def test_python(start_ready, debug):
    script = "import os\nprint('ready', flush=True)\ninput()\nprint(os.getppid())"
    target = start_ready("/usr/bin/python3", "-c", script)
    debugger = debug(target.pid)
    debugger.add("libc:getppid")
    target.send()
    stack = {frame.function for frame in debugger.hit().invocation.frames}
    assert {"_PyEval_EvalFrameDefault", "Py_BytesMain"} <= stack
    debugger.step("Out")
    assert result(target, debugger) == os.getpid()


def test_node(start_ready, debug):
    script = "console.log('ready'); process.stdin.on('data', () => console.log(String(require('os').uptime() > 0 | 0)))"
    target = start_ready("node", "-e", script)
    debugger = debug(target.pid)
    debugger.add("uv_uptime")
    target.send()
    assert "uv_run" in [frame.function for frame in debugger.hit().invocation.frames]
    debugger.step("Instruction")
    assert result(target, debugger) == 1
    target.finish()


def test_postgresql(debug):
    with postgres() as connect:
        session = connect()
        debugger = debug(session.backend)
        debugger.add("standard_ExecutorRun")
        session.send("select 6 * 7;")
        assert "PostgresMain" in [frame.function for frame in debugger.hit().invocation.frames]
        debugger.step("Out")
        assert result(session, debugger) == 42


def test_go(start_ready, debug, build):
    target = start_ready(build("stops/echo.go"))
    debugger = debug(target.pid)
    debugger.add("main.triple")
    for value in range(1, 20):
        target.send(value)
        assert python_values(debugger.hit().arguments)["value"] == value
        assert [frame.function for frame in debugger.thread.frames[:2]] == ["main.triple", "main.main"]
        debugger.step("Instruction")
        assert result(target, debugger) == value * 3
    target.finish()


def torment(debugger, progress, killer):
    """Stops, steps and edits until the service dies. The killer's clock starts just before some request."""
    requests_left = random.randrange(12)
    while True:
        debugger.hit()
        progress["stops"] += 1
        for action in [*random.choices(TORMENTS, k=random.randrange(4)), "resume"]:
            if requests_left == 0:
                killer.start()
            requests_left -= 1
            with contextlib.suppress(ServiceError):
                if action == "edit":
                    debugger.set("bonus", 1000)
                elif action == "suspend":
                    debugger.call("SuspendInvocations")
                    debugger.call("ResumeInvocations")
                elif action == "resume":
                    debugger.resume()
                else:
                    debugger.step(action)
                progress[action] += 1


def kill_trial(pid, program, progress):
    path = f"{pid}-{progress['trials']}.sock"
    server = serve(Process, "-p", pid, path=path)
    killer = threading.Timer(random.uniform(0, 0.1) * random.random() ** 4, os.kill, (server.pid, signal.SIGKILL))
    try:
        with Debugger(path) as debugger, contextlib.suppress(EOFError, ConnectionError):
            debugger.add(f"{program}:work")
            debugger.add(f"{program}:count")
            torment(debugger, progress, killer)
        killer.join()
    finally:
        killer.cancel()
        server.kill()
    assert server.popen.returncode == -signal.SIGKILL


def kill_trials(start, program, count):
    target = start(program)
    assert target.read_line() == "ok"
    progress = collections.Counter()
    for _ in range(count):
        kill_trial(target.pid, program, progress)
        target.send()
        assert target.read_line() == "ok"
        assert threads.is_untouched(target.pid)
        progress["trials"] += 1
    assert os.waitid(os.P_PID, target.pid, os.WSTOPPED | os.WCONTINUED | os.WNOHANG) is None
    target.finish()
    return progress


def test_sigkill_at_any_instant_does_no_harm(start, build, bpf):
    """Most of a trial is the kernel waiting to free the probes, so several targets are tried side by side."""
    programs = [build("stops/checked.c", "-g", f"-O{i % 2 * 2}", f"-DCOPY={i}") for i in range(KILL_TARGETS)]
    bindings()
    with concurrent.futures.ThreadPoolExecutor(KILL_TARGETS) as pool:
        counts_by_target = pool.map(lambda one: kill_trials(start, one, -(-KILL_TRIALS // KILL_TARGETS)), programs)
        progress = sum(counts_by_target, collections.Counter())
    print(dict(progress))
    assert progress["trials"] >= KILL_TRIALS and all(progress[action] for action in TORMENTS)
