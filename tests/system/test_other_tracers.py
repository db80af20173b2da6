"""A target that another debugger or tracer attaches to."""

import os
import shutil

import pytest
import threads
from harness import SNAG, counts, wait_until
from puppets import Puppet, code_of, summary
from service_client import serve
from stop_client import Debugger


@pytest.fixture
def put_under(start):
    def put(target, *command):
        tracer = start(*command, "-p", target.pid)
        wait_until(lambda: threads.status(target.pid, "TracerPid") != "0", command[0])
        return tracer

    return put


def tell(gdb, command, answer):
    gdb.send(command)
    while answer not in (line := gdb.read_line()):
        assert line or gdb.popen.poll() is None


def detach(gdb):
    tell(gdb, "detach", "detached")
    gdb.finish()


GDB = ("gdb", "-nx", "-q", "--readnever")
STRACE = ("strace", "-f", "-o", "/dev/null")


@pytest.mark.parametrize("follow", [[], ["-f"]], ids=["alone", "followed"])
def test_a_breakpoint_of_gdb_on_a_probe_outlasts_snag(puppet, attach, put_under, follow):
    target = puppet()
    tracer = attach("trace", "--count", "--json", *follow, "puppet:work", "-p", target.pid)
    gdb = put_under(target, *GDB)
    tell(gdb, "break *work", "Breakpoint 1 at")
    target.process.send("call 1")
    tell(gdb, "continue", "Breakpoint 1,")
    tracer.interrupt()
    detach(gdb)
    assert target.process.read_line() == "0"
    assert target.order("trapped") == 0 and target.order("call", 5) == 0


def test_probes_are_lifted_for_gdb_and_the_gap_is_counted(puppet, attach, put_under):
    target = puppet()
    untouched = code_of(target.pid)
    tracer = attach("trace", "--count", "--json", "work", "-p", target.pid)
    target.order("call", 3)
    gdb = put_under(target, *GDB)
    tracer.wait_for_error_text(f"gdb (pid {gdb.pid}) is debugging")
    wait_until(lambda: code_of(target.pid) == untouched, "the lifting")
    detach(gdb)
    wait_until(lambda: target.order("trapped"), "the probe's return")
    target.order("call", 4)
    result = tracer.interrupt()
    assert counts(result.stdout) == {"work": 7}
    assert "while a debugger was attached" in result.stderr and "gaps in probing" in str(summary(result))


def test_under_gdb_no_code_is_touched_and_stopping_is_refused(start, bpf, puppet, attach, put_under):
    target = puppet()
    untouched = code_of(target.pid)
    gdb = put_under(target, *GDB)
    tracer = attach("trace", "--count", "work", "-p", target.pid)
    serve(start, "-p", target.pid)
    with Debugger("snag.sock") as debugger:
        assert f"gdb (pid {gdb.pid})" in debugger.refused("AddBreakpoint", probe="work").message
        assert f"gdb (pid {gdb.pid})" in debugger.refused("SuspendInvocations").message
    assert code_of(target.pid) == untouched
    assert "while a debugger was attached" in tracer.interrupt().stderr


def test_under_strace_every_call_is_counted(puppet, attach, put_under):
    target = puppet()
    put_under(target, *STRACE)
    tracer = attach("trace", "--count", "--json", "work", "-p", target.pid)
    target.order("call", 9)
    result = tracer.interrupt()
    assert counts(result.stdout) == {"work": 9} and "gap" not in result.stderr


def test_a_stop_that_strace_prevents_is_counted_and_announced(start, bpf, puppet, put_under):
    target = puppet()
    serve(start, "-p", target.pid)
    with Debugger("snag.sock") as debugger:
        debugger.add("work")
        put_under(target, *STRACE)
        for missed in (1, 2):
            assert target.order("call", 1) == 0
            assert debugger.event("StopsMissed").count == 1
            assert debugger.call("GetStatus").missedStops == missed


@pytest.mark.parametrize("command", [["trace", "work"], ["trace", "-f", "twin:work"], ["jit", "--watch"]], ids=" ".join)
def test_a_program_under_valgrind_meets_no_trap(start, bpf, puppet_program, command):
    program = os.path.abspath(shutil.copy(puppet_program, "twin"))
    tracer = start(SNAG, *command, "-o", "out", "--", "valgrind", "-q", program)
    target = Puppet(tracer)
    assert target.order("call", 3) == 0 and target.order("trapped") == 0
    assert "trace" not in command or "runs under valgrind" in tracer.finish(None).stderr


@pytest.mark.parametrize("comes_first", [True, False], ids=["before", "during"])
def test_a_bystander_under_valgrind_meets_no_trap(attach, puppet, puppet_program, comes_first):
    program = os.path.abspath(shutil.copy(puppet_program, "twin"))
    target = puppet(program)
    bystander = comes_first and puppet("valgrind", "-q", program)
    tracer = attach("trace", "--count", "--json", "-f", "twin:work", "-p", target.pid)
    bystander = bystander or puppet("valgrind", "-q", program)
    assert bystander.order("call", 3) == 0 and bystander.order("trapped") == 0
    bystander.process.finish()
    wait_until(lambda: target.order("trapped"), "the probe's return")
    target.order("call", 4)
    result = tracer.interrupt()
    assert counts(result.stdout) == {"work": 4} and f"process {bystander.pid} runs under valgrind" in result.stderr


def test_a_breakpoint_of_gdb_in_a_bystander_outlasts_snag(attach, puppet, puppet_program, put_under):
    program = os.path.abspath(shutil.copy(puppet_program, "twin"))
    target, bystander = puppet(program), puppet(program)
    untouched = code_of(bystander.pid)
    tracer = attach("trace", "--count", "-f", "twin:work", "-p", target.pid)
    gdb = put_under(bystander, *GDB)
    tracer.wait_for_error_text(f"is debugging process {bystander.pid}")
    wait_until(lambda: code_of(bystander.pid) == untouched, "the lifting")
    tell(gdb, "break *work", "Breakpoint 1 at")
    bystander.process.send("call 1")
    tell(gdb, "continue", "Breakpoint 1,")
    tracer.interrupt()
    detach(gdb)
    assert bystander.process.read_line() == "0" and bystander.order("call", 5) == 0
