"""The harm suite: every target under every mode must print and exit exactly as it does without snag.

A target is a file of tests/fixtures/harm, and a line of TARGETS. A mode is a line of MODES: a function that works on a
Target through its first two phases, and shows that it did its work. The third phase comes when snag has gone.
"""

import contextlib
import functools
import itertools
import shutil
import signal
import sys
from pathlib import Path

import pytest
import threads
from harness import FIXTURES, SNAG, Process, events, is_supported, run, snag, wait_until
from profile_store import Store
from puppets import full_pipe, paused
from runtimes import java_command
from service_client import ServiceError, serve
from stop_client import Debugger

TARGETS = {
    "signal_stack": ["signal_stack.c"],
    "fault_throws": ["fault_throws.cc", "-fnon-call-exceptions"],
    "null_check": ["null_check.c"],
    "blocked_calls": ["blocked_calls.c"],
    "large_transfers": ["large_transfers.c"],
    "lazy_pages": ["lazy_pages.c"],
    "own_file_system": ["own_file_system.c"],
    "code_remapped": ["copied_code.c", "-DHOW=REMAPPED"],
    "code_rewritten": ["copied_code.c", "-DHOW=REWRITTEN"],
    "code_from_file": ["copied_code.c", "-DHOW=FROM_FILE"],
    "code_elsewhere": ["copied_code.c", "-DHOW=ELSEWHERE"],
    "checksum": ["checksum.c"],
    "preempted_coroutines": ["preempted_coroutines.c"],
    "cancellation": ["cancellation.c", "-fexceptions"],
    "children": ["children.c"],
    "libraries": ["libraries.c"],
    "sandboxed": ["sandboxed.c"],
    "generated_loop": ["generated_loop.c"],
}
PHASES = 3
UNHARMED = (0, ["ready", *(f"phase {n + 1}" for n in range(PHASES)), "unharmed"])


class Target:
    def __init__(self, start, *command):
        self.start, self.process = start, start(*command)
        self.pid = self.process.pid
        self.output = [self.process.read_line()]

    def attach(self, *arguments, **options):
        return self.start(SNAG, *arguments, "-p", self.pid, **options).wait_for_error_text("attached")

    def begin_phase(self):
        self.process.send()

    def end_phase(self):
        self.output.append(self.process.read_line())
        assert self.output[-1].startswith("phase"), f"{self.output}, status {self.process.popen.wait(5)}"

    def phase(self):
        self.begin_phase()
        self.end_phase()

    def finish(self):
        while len(self.output) <= PHASES:
            self.phase()
        result = self.process.finish(status=None)
        return result.returncode, self.output + result.stdout.splitlines()


def observing(*arguments, saw):
    """A run of snag that writes to the file `out`. `saw` must accept the last line of its stderr."""

    def mode(target):
        observer = target.attach(*arguments, "-o", "out")
        target.phase()
        target.phase()
        messages = observer.interrupt().stderr
        assert saw(messages.splitlines()[-1]), messages

    return mode


def anything(closing_line):
    return " lost" in closing_line


def something(closing_line):
    return anything(closing_line) and not closing_line.startswith("snag: 0 ")


def tracing(*options, probe="probed"):
    return observing("trace", *options, probe, saw=something)


def looking(*arguments, saw):
    def mode(target):
        for _ in range(2):
            target.begin_phase()
            assert saw(snag(*arguments, "-p", target.pid))
            target.end_phase()

    return mode


@contextlib.contextmanager
def debugging(target):
    server = serve(target.start, "-p", target.pid)
    with Debugger("snag.sock") as debugger:
        yield debugger
    server.interrupt()


def stopping(*steps):
    """The breakpoint stays during the steps, and ends any whose frame is left. One that is never true replaces it."""

    def mode(target):
        with debugging(target) as debugger:
            debugger.add("probed")
            for _ in range(3):
                assert debugger.hit().invocation.frames[0].function == "probed"
                debugger.on_thread("ListInvocationLocals")
                for step in steps:
                    with contextlib.suppress(ServiceError):
                        debugger.step(step)
                with contextlib.suppress(ServiceError):
                    debugger.resume()
            debugger.add("probed if arg1 == -1")
            debugger.call("RemoveBreakpoint", breakpointId=1)
            debugger.call("ResumeInvocations", fully=True)
            target.phase()

    return mode


def holding(seizes, **breakpoint):
    """A breakpoint that never waits for the client. `seizes` tells whether it keeps every thread under ptrace."""

    def mode(target):
        with debugging(target) as debugger:
            debugger.add(**breakpoint)
            target.phase()
            target.phase()
            wait_until(lambda: threads.is_untouched(target.pid) != seizes(), "the threads' state")

    return mode


def suspending(target):
    with debugging(target) as debugger:
        for _ in range(2):
            target.begin_phase()
            for _ in range(4):
                suspended = debugger.call("SuspendInvocations").invocations
                assert target.pid in [thread.tid for thread in suspended]
                assert all(thread.frames for thread in suspended)
                debugger.call("ResumeInvocations")
            target.end_phase()


def with_paused_snag(target):
    tracer = target.attach("trace", "-r", "-o", "out", "prob*d")
    with paused(tracer):
        target.phase()
    target.phase()
    assert something(tracer.interrupt().stderr.splitlines()[-1])


def with_killed_snag(target):
    tracer = target.attach("trace", "-r", "-o", "out", "probed")
    target.phase()
    target.begin_phase()
    tracer.finish(-signal.SIGKILL, signal.SIGKILL)
    target.end_phase()


def with_full_pipe(target):
    with full_pipe() as writer:
        tracer = target.attach("trace", "prob*d", stdout=writer)
        target.phase()
        target.phase()
        assert "is not being read" in tracer.finish(1, signal.SIGTERM).stderr


def pushing(target):
    with Store() as store:
        observing("record", "--wall", "--push", store.open().url, "--rotate", "0.05", saw=bool)(target)
        assert store.profiles


MODES = {
    "count": tracing("--count"),
    "log": tracing(),
    "condition": observing("trace", 'probed if (char*)arg0 != "rare"', saw=anything),
    "returns": tracing("-r"),
    "hist": tracing("--hist"),
    "print": tracing("--print", "bytes(arg0, 64),(char*)arg0,errno,caller"),
    "by": tracing("--by", "(char*)arg0", "--interval", "0.05"),
    "span": tracing("--hist", "--until", "probed", "--by", "caller,errno"),
    "stacks": tracing("--stack"),
    "follow": tracing("-f", probe="target:probed"),
    "record": observing("record", "-F", "5000", saw=anything),
    "record_calls": observing("record", "-e", "probed", saw=something),
    "record_off_cpu": observing("record", "--off-cpu", saw=something),
    "record_wall": observing("record", "--wall", saw=something),
    "record_heap": observing("record", "--heap", saw=anything),
    "events": observing("trace", "--stack", "syscall:*", "signal:*", "tracepoint:sched_switch", saw=something),
    "watch": tracing("--stack", probe="rwatch:turns"),
    "push": pushing,
    "top": observing("top", "--batch", "--interval", "0.05", "-e", "probed", saw=something),
    "stack": looking("stack", "--json", "--no-lines", saw=lambda result: len(events(result.stdout, "stack")) >= 2),
    "jit": looking("jit", saw=lambda result: "snag: 0 symbols" in result.stderr),
    "jit_watch": observing("jit", "--watch", saw=anything),
    "breakpoint": stopping(),
    "steps": stopping("Instruction", "Over", "Out"),
    "suspend": suspending,
    "crashes": holding(lambda: False, probe="signal:crash"),
    "catching": holding(lambda: True, probe="signal:fatal"),
    "logging_watch": holding(lambda: not is_supported("late_holds"), probe="watch:turns", logs=True, logged=["turns"]),
    "paused_snag": with_paused_snag,
    "killed_snag": with_killed_snag,
    "full_pipe": with_full_pipe,
}


@functools.cache
def outcome_without_snag(program):
    started = []

    def start(*command):
        started.append(Process(*command))
        return started[0]

    try:
        outcome = Target(start, program).finish()
    finally:
        started[0].kill()
    assert outcome == UNHARMED
    return outcome


@pytest.fixture
def program(request, build, bpf):
    """A copy of its own, since probes for everyone would reach other tests' processes."""
    source, *flags = TARGETS[request.param]
    built = build(f"harm/{source}", "-O2", "-g", *flags)
    return Path(shutil.copy(built, "target")).resolve(), outcome_without_snag(built)


PTRACE_SEIZE, WAIT_FOR_THREADS = 0x4206, 0x40000000
# These modes seize every thread, and an ignored signal wakes a seized thread whoever the tracer is: a test below shows
# that. See docs/safety.md. newest_only.py runs the second pair, since with `late_holds` that mode seizes no thread.
BEYOND_PTRACE = {("blocked_calls", "catching"), ("blocked_calls", "logging_watch")}
CELLS = [(target, mode) for target in TARGETS for mode in MODES if (target, mode) not in BEYOND_PTRACE]


@pytest.mark.parametrize("program, mode", CELLS, indirect=["program"])
def test_attached(start, program, mode):
    path, expected = program
    target = Target(start, path)
    MODES[mode](target)
    wait_until(lambda: target.process.popen.poll() is not None or threads.is_untouched(target.pid), "the release")
    assert target.finish() == expected


@pytest.mark.parametrize("program", ["blocked_calls"], indirect=True)
def test_to_be_seized_at_all_lets_an_ignored_signal_wake_a_thread(start, program):
    """Without snag. If a kernel ever stops doing this, BEYOND_PTRACE can go."""
    target = Target(start, program[0])
    [sleeper] = [int(thread.name) for thread in Path(f"/proc/{target.pid}/task").iterdir()
                 if (thread / "syscall").read_text().startswith(f"{threads.EPOLL_WAIT} ")]
    seize = (f"import ctypes, os; assert ctypes.CDLL(None).ptrace({PTRACE_SEIZE}, {sleeper}, 0, 0) == 0\n"
             f"print('seized', flush=True); print(os.WSTOPSIG(os.waitpid({sleeper}, {WAIT_FOR_THREADS})[1]))")
    tracer = start(sys.executable, "-c", seize)
    assert tracer.read_line() == "seized"
    assert tracer.read_line() == str(int(signal.SIGWINCH))


RUNTIME_MODES = {
    "record": MODES["record"],
    "record_wall": MODES["record_wall"],
    "stacks": tracing("--stack", probe="libc:write"),
    "hist": tracing("--hist", "libc:pthread_*", probe="libc:write"),
    "stack": looking("stack", "--json", saw=lambda result: '"language"' in result.stdout),
    "suspend": suspending,
}


@pytest.mark.parametrize("runtime, mode",
                         [*itertools.product(["python", "java", "node"], RUNTIME_MODES), ("python", "py")])
def test_runtimes(start, bpf, runtime, mode):
    folder = FIXTURES / "harm"
    command = java_command("java", folder / "Managed.java") if runtime == "java" else {
        "python": ["/usr/bin/python3", folder / "managed.py"], "node": ["node", folder / "managed.js"]}[runtime]
    target = Target(start, *command)
    RUNTIME_MODES.get(mode, tracing("--stack", probe="py:__main__.probed"))(target)
    assert target.finish() == UNHARMED


def test_a_launched_command_inherits_what_snag_ignores(bpf):
    def ignored(*prefix):
        return run("env", "--ignore-signal=CHLD,USR1", *prefix, "grep", "SigIgn", "/proc/self/status").stdout

    assert ignored(SNAG, "record", "--") == ignored()


@pytest.mark.parametrize("program", TARGETS, indirect=True)
@pytest.mark.parametrize("follow", [[], ["-f"]], ids=["alone", "followed"])
def test_launched(start, program, follow):
    path, expected = program
    assert Target(start, SNAG, "trace", "-r", *follow, "-o", "out", "target:probed", "--", path).finish() == expected
    assert "<- probed" in Path("out").read_text()


@pytest.mark.parametrize("name", TARGETS)
def test_sampled_from_the_loader_gate(start, build, bpf, name):
    """record holds a launched command there only if that needs LLVM."""
    source, *flags = TARGETS[name]
    path = build(f"harm/{source}", "-O2", *flags, "-Wl,--no-as-needed", "-l:libLLVM-14.so.1")
    assert Target(start, SNAG, "record", "--", path).finish() == UNHARMED


def test_probes_come_and_go_while_their_code_is_being_copied(start, build, bpf):
    target = Target(start, build("harm/busy_copier.c", "-O2"))
    for _ in range(PHASES):
        tracer = target.attach("trace", "--count", "-o", "out", "many_*")
        target.phase()
        assert "counts are incomplete" in tracer.interrupt().stderr
    assert target.finish()[0] == 0
