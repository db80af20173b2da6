"""One workload for each runtime and source, run under a profiler that can launch a command or attach to a pid."""

import contextlib
from pathlib import Path
from typing import NamedTuple

from harness import SNAG, Process, folded, run
from jit_runtimes import LONG_QUERY, PYTHON_312, WORK, compile_for_lli, perf_map_path, postgres
from runtimes import unknown_node


class Shares(NamedTuple):
    """How many samples have generated code, and the shares of those that have all of it named, and reach the root."""

    samples: int
    named: float
    rooted: float


def shares_of(verdicts):
    """`verdicts` has (weight, is named, reaches the root) for each stack that has generated code."""
    total = sum(weight for weight, _, _ in verdicts)
    return Shares(total, *(sum(verdict[0] for verdict in verdicts if verdict[i]) / max(total, 1) for i in (1, 2)))


def is_compiling(frames):
    """orc-lazy calls its compiler through two stubs that it never announces. That time is not spent in JIT code."""
    return any("resolveTrampolineLandingAddress" in frame for frame in frames)


class Snag:
    errors = ""

    def launch(self, *command):
        self.errors = run(SNAG, "record", "-o", "out.folded", "--", *command).stderr

    @contextlib.contextmanager
    def attached(self, pid):
        record = Process(SNAG, "record", "-o", "out.folded", "-p", pid)
        try:
            record.wait_for_error_text("attached")
            yield
            self.errors = record.interrupt().stderr
        finally:
            record.kill()

    def stacks(self):
        return folded(Path("out.folded").read_text())

    def shares(self):
        return shares_of([(weight, "[unknown]_[j]" not in frames, "[truncated]" not in frames)
                          for frames, weight in self.stacks()
                          if any(frame.endswith("_[j]") for frame in frames) and not is_compiling(frames)])


def leaving_its_pid(*command):
    """The same command, which first writes its pid to the file `pid`, so that its perf map can be removed."""
    return ["sh", "-c", 'echo $$ >pid; exec "$@"', "sh", *command]


def remove_perf_map():
    if Path("pid").exists():
        perf_map_path(int(Path("pid").read_text())).unlink(missing_ok=True)


def lli(kind):
    return lambda profiler: profiler.launch("lli-14", f"--jit-kind={kind}", compile_for_lli("."), 500, 2000000)


def postgresql(option):
    def workload(profiler):
        with postgres() as connect:
            session = connect(f"{option}=on")
            with profiler.attached(session.backend):
                for _ in range(25):
                    session.query(LONG_QUERY)

    return workload


def node(flag, command=lambda: ["node"]):
    return lambda profiler: profiler.launch(
        *leaving_its_pid(*command(), flag, "--interpreted-frames-native-stack", WORK / "work.js", 1000))


def openjdk(profiler):
    java = Process(*leaving_its_pid("java", "-XX:+PreserveFramePointer", WORK / "Work.java"))
    try:
        assert java.read_line() == "ready"
        with profiler.attached(java.pid):
            java.send()
            assert java.read_line() == "done"
            run("jcmd", java.pid, "Compiler.perfmap")
    finally:
        java.finish()


def cpython(profiler):
    script = "import os; print(os.getpid(), file=open('pid', 'w'))\n" + (WORK / "work.py").read_text()
    profiler.launch(PYTHON_312, "-X", "perf", "-c", script, 1)


def php(flag):
    options = ["enable_cli=1", "file_update_protection=0", "jit_buffer_size=16M", "jit=tracing", f"jit_debug={flag}"]
    command = ["php", *(f"-dopcache.{option}" for option in options), WORK / "work.php"]
    return lambda profiler: profiler.launch(*leaving_its_pid(*command))


# Each with a pattern that one of its folded stacks must have.
WORKLOADS = {
    **{f"lli {kind}": (lli(kind), r";main;.*;main_\[j\];drive_\[j\];f_\[j\];.*spin")
       for kind in ("orc", "orc-lazy", "mcjit")},
    "PostgreSQL descriptor": (postgresql("jit_debugging_support"), r";PostgresMain;.*;evalexpr_\d+_\d+_\[j\]"),
    "PostgreSQL jitdump": (postgresql("jit_profiling_support"), r";PostgresMain;.*;evalexpr_\d+_\d+_\[j\]"),
    "node perf map": (node("--perf-basic-prof"), r";node::Start;.*;drive_\[j\];fib_\[j\];"),
    "unknown node perf map": (node("--perf-basic-prof", unknown_node), r";node::Start;.*drive .*fib "),
    "unknown node jitdump": (node("--perf-prof", unknown_node), r";node::Start;.*drive .*fib "),
    "OpenJDK": (openjdk, r";JavaMain;.*Work\.main.*Work\.fib|;JavaMain;.*;Interpreter_\[j\];.*Work\.fib"),
    "PHP perf map": (php(16), r";zend_execute;execute_ex;TRACE-\d+\$spin"),
}
if PYTHON_312:
    WORKLOADS["CPython 3.12"] = cpython, r"^(?!.*py::).*;Py_BytesMain;.*;drive_\[j\];.*;fib_\[j\]"
