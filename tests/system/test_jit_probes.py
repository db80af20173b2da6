"""Probes and breakpoints on JIT functions."""

import signal
from pathlib import Path

import pytest
from harness import FIXTURES, counts, events, functions, is_supported, run, snag
from jit_runtimes import compile_for_lli, runtime_fixture

pytestmark = pytest.mark.usefixtures("bpf")
runtime = pytest.fixture(runtime_fixture, name="runtime")


@pytest.mark.parametrize("kind", ["orc", "orc-lazy", "mcjit"])
def test_counts_from_the_first_call(kind, tmp_path):
    program = ["lli-14", f"--jit-kind={kind}", compile_for_lli(tmp_path), 1000, 1]
    assert counts(snag("trace", "--count", "--json", "jit:f", "--", *program).stdout) == {"f": 1000}


def test_typed_arguments_and_a_condition(tmp_path):
    program = ["lli-14", "--jit-kind=orc", compile_for_lli(tmp_path, "-g"), 10, 5]
    calls = events(snag("trace", "--json", "--stack", "jit:f if index >= 8", "--", *program).stdout, "call")
    assert [call["args"] for call in calls] == [{"index": i, "label": "label", "turns": 5} for i in (8, 9)]
    assert functions(calls[0])[:3] == ["f", "drive", "main"] and functions(calls[0])[-1] == "_start"


def test_a_string_on_a_page_that_is_not_resident_is_null():
    run("clang-14", "-g", "-S", "-emit-llvm", FIXTURES / "values" / "kinds.c", "-o", "kinds.ll")
    calls = events(snag("trace", "--json", "jit:take_string", "--", "lli-14", "kinds.ll").stdout, "call")
    assert [call["args"]["text"] for call in calls] == [None, "", "0x0", None, "a" * 256, "b" * 256, "end", None]


def test_stops_with_a_whole_stack(tmp_path):
    program = ["lli-14", compile_for_lli(tmp_path), 3, 1]
    result = snag("debug", "--batch", "--json", "-b", "jit:f", "-x", "continue", "-x", "continue", "--", *program)
    stops = events(result.stdout, "stop")
    assert [stop["args"]["arg0"] for stop in stops] == [0, 1]
    assert functions(stops[0])[:3] == ["f", "drive", "main"] and functions(stops[0])[-1] == "_start"
    assert "done" in result.stdout


def test_follows_the_code_and_covers_new_threads(runtime, attach):
    target = runtime("gdb")
    trace = attach("trace", "--count", "--json", "jit:wanted", "-p", target.pid)
    target.do("add 0 wanted", "call 0 100", "thread 0 20", "add 0 other", "call 0 1000", "add 5 wanted", "call 5 3")
    assert counts(trace.interrupt().stdout) == {"wanted": 123}


@pytest.mark.parametrize("mode", ["ark", "perf-map", "jitdump"])
def test_probes_code_from_a_source_without_a_notifier(runtime, attach, mode):
    target = runtime(mode)
    target.do("add 0 JS:*f /a.js:1:11")
    trace = attach("trace", "--count", "--json", "jit:JS:?f *", "-p", target.pid)
    target.do("call 0 100")
    assert counts(trace.interrupt().stdout) == {"JS:*f /a.js:1:11": 100}


def test_says_which_functions_got_no_breakpoint(runtime, attach):
    target = runtime("gdb")
    trace = attach("trace", "--count", "--json", "jit:f*", "-p", target.pid)
    target.do(*(f"add {i} f{i}" for i in range(5)), *(f"call {i} 10" for i in range(5)), "remove 0", "call 4 7")
    result = trace.interrupt()
    assert counts(result.stdout) == {"f0": 10, "f1": 10, "f2": 10, "f3": 10, "f4": 7}
    assert "f4 is not armed" in result.stderr and "f3 is not armed" not in result.stderr


def test_a_forked_child_is_left_alone_or_said_to_be_armed_late(runtime, attach):
    target = runtime("gdb")
    target.do("add 0 f")
    trace = attach("trace", "--count", "--json", "jit:f", "-p", target.pid)
    target.do("child 0 25")
    assert counts(trace.interrupt().stdout) == {"f": 0}
    trace = attach("trace", "--count", "-f", "jit:f", "-p", target.pid)
    target.do("child 0 25")
    assert "armed late in a forked child" in trace.interrupt().stderr


def test_refuses_to_stop_a_target_that_blocks_the_signal(build, start):
    target = start(build("jit/runtime.c", "-O2"),
                   preexec_fn=lambda: signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGURG]))
    target.send("add 0 f")
    assert target.read_line() and target.read_line() == "ok"
    needs_signal = not is_supported("late_holds")
    result = snag("debug", "--batch", "-b", "jit:f", "-p", target.pid, status=int(needs_signal))
    assert ("SIGURG, which process" in result.stderr) == needs_signal


def test_refuses_bytecode(runtime):
    target = runtime("android1")
    target.do("bytecode 0")
    assert "is bytecode" in snag("trace", "-d", "1", "jit:bytecode-*", "-p", target.pid, status=1).stderr


def test_refuses_returns(runtime):
    target = runtime("gdb")
    target.do("add 0 f")
    assert "return" in snag("trace", "-r", "-d", "1", "jit:f", "-p", target.pid, status=1).stderr


def test_reports_a_name_that_never_came(runtime):
    target = runtime("gdb")
    target.do("add 0 evaluate")
    assert "'evalaute'" in snag("trace", "-d", "0.1", "jit:evalaute", "-p", target.pid, status=1).stderr


def test_the_target_outlives_a_killed_snag(runtime, attach):
    target = runtime("gdb")
    target.do("add 0 f")
    attach("debug", "--batch", "-b", "jit:f", "-x", "continue", "-p", target.pid).kill()
    target.do("call 0 100", "add 1 f", "call 1 100")
    assert "TracerPid:\t0" in Path(f"/proc/{target.pid}/status").read_text()
