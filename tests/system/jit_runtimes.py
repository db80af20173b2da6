"""Runtimes with a JIT, real and simulated, ready to be watched."""

import contextlib
import os
import shutil
import signal
import tempfile
from pathlib import Path

from harness import FIXTURES, Process, run

WORK = FIXTURES / "jit"
POSTGRES_PROGRAMS = Path("/usr/lib/postgresql/15/bin")
# Debian 12 has CPython 3.11, which cannot write a perf map. `make test-toolchains` sets this.
PYTHON_312 = os.environ.get("SNAG_PYTHON312")
LONG_QUERY = "select sum(i % 7 + i % 11 * (i % 13) + i % 17) from numbers where i % 3 + i % 5 + i % 19 < 20;"

# MCJIT also writes a jitdump, by default under the home folder.
os.environ["JITDUMPDIR"] = "."


def compile_for_lli(folder, *flags):
    output = Path(folder) / "work.ll"
    run("clang-14", "-O1", *flags, "-S", "-emit-llvm", WORK / "work.c", "-o", output)
    return output


def perf_map_path(pid):
    return Path(f"/tmp/perf-{pid}.map")


class Simulated(Process):
    """tests/fixtures/jit/runtime.c. `code` is the address of its first slot."""

    def __init__(self, program, mode):
        super().__init__(program, mode)
        self.code = int(self.read_line(), 16)

    def do(self, *commands):
        for command in commands:
            self.send(command)
            assert self.read_line() == "ok"


def runtime_fixture(build):
    started = []

    def start_runtime(mode, notifier=True):
        started.append(Simulated(build("jit/runtime.c", "-O2", *([] if notifier else ["-DWITHOUT_NOTIFIER"])), mode))
        return started[-1]

    yield start_runtime
    for process in started:
        perf_map_path(process.pid).unlink(missing_ok=True)
        process.kill()


class Session(Process):
    """psql, and the backend that serves it."""

    def __init__(self, folder, options):
        settings = " ".join(f"-c {setting}" for setting in ["jit_above_cost=0", *options])
        super().__init__(POSTGRES_PROGRAMS / "psql", "-XAtq", "-h", folder, "-U", "snag", "postgres",
                         env={"PGOPTIONS": settings})
        # This query also makes the backend load LLVM.
        self.backend = int(self.query("select pg_backend_pid() + min(i) - 1 from generate_series(1, 2) i;"))

    def query(self, text):
        self.send(text)
        return self.read_line()


@contextlib.contextmanager
def postgres():
    """A cluster of its own, which listens only in its folder. Gives a function that opens a Session."""
    folder = tempfile.mkdtemp(prefix="snag-postgres-")
    shutil.chown(folder, "nobody")
    as_nobody = {"user": "nobody", "cwd": folder, "env": {"HOME": folder, "JITDUMPDIR": folder}}
    sessions = []

    def connect(*options):
        sessions.append(Session(folder, options))
        return sessions[-1]

    with contextlib.ExitStack() as cleanup:
        cleanup.callback(shutil.rmtree, folder)
        run(POSTGRES_PROGRAMS / "initdb", "--no-sync", "-U", "snag", "-A", "trust", "data", **as_nobody)
        server = Process(POSTGRES_PROGRAMS / "postgres", "-D", "data", "-k", folder, "-F", "-c", "listen_addresses=",
                         "-c", "max_parallel_workers_per_gather=0", "-c", "autovacuum=off", **as_nobody)
        cleanup.callback(server.finish, None, signal.SIGQUIT)
        cleanup.callback(lambda: [session.kill() for session in sessions])
        server.wait_for_error_text("ready to accept connections")
        connect().query("create unlogged table numbers as select generate_series(1, 300000) i; select 1;")
        yield connect
