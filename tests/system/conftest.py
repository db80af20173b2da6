"""The fixtures that all system tests share: building targets, starting them, and attaching snag."""

import fcntl
import hashlib
import os
import signal

import pytest
from harness import FIXTURES, SNAG, Process, run, snag
from puppets import Cgroup, Puppet

pytest_plugins = ["orders"]

# A run under nohup, or in a script's background, ignores these, and so would each program that it starts.
signal.signal(signal.SIGINT, signal.default_int_handler)
signal.signal(signal.SIGHUP, signal.SIG_DFL)
signal.signal(signal.SIGQUIT, signal.SIG_DFL)


@pytest.fixture(scope="session")
def bpf():
    """For tests that need the kernel: skips them, with the reason, where snag cannot load BPF."""
    result = snag("check", status=None)
    if result.returncode != 0:
        pytest.skip(f"BPF is not allowed here: {result.stderr.strip()}")


@pytest.fixture(autouse=True)
def go_alone(tmp_path_factory):
    """go_alone() waits for the tests of other workers to end, and lets none begin until this one has ended."""
    folder = tmp_path_factory.getbasetemp().parent
    with open(folder / "door", "w") as door, open(folder / "room", "w") as room:
        def enter(share=fcntl.LOCK_EX):
            # Every test holds `room` shared. One that waits to have it alone holds `door`, so no other gets in first.
            fcntl.flock(room, fcntl.LOCK_UN)
            fcntl.flock(door, fcntl.LOCK_EX)
            fcntl.flock(room, share)
            fcntl.flock(door, fcntl.LOCK_UN)

        enter(fcntl.LOCK_SH)
        yield enter
        fcntl.flock(room, fcntl.LOCK_UN)


@pytest.fixture
def alone(go_alone):
    go_alone()


def pytest_addoption(parser):
    parser.addoption("--one-in", type=int, default=1, metavar="N", help="run every Nth test only")


def pytest_collection_modifyitems(config, items):
    items[:] = items[::config.getoption("--one-in")]


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_makereport():
    report = (yield).get_result()
    if report.skipped and os.environ.get("CI") == "true":
        report.outcome = "failed"
        report.longrepr = f"a skip is a failure under CI: {report.longrepr}"


@pytest.fixture(scope="session")
def build(tmp_path_factory):
    """build("calls.c", "-O2", compiler="clang") compiles a file of tests/fixtures once, and gives the result."""
    root = tmp_path_factory.mktemp("built")

    def build_fixture(source, *flags, compiler=None, name=None):
        source = FIXTURES / source
        compiler = compiler or ("g++" if source.suffix == ".cc" else "gcc")
        key = hashlib.sha256(repr((source, flags, compiler)).encode()).hexdigest()[:12]
        output = root / key / (name or source.stem)
        if not output.exists():
            output.parent.mkdir(exist_ok=True)
            others = {
                ".go": ["go", "build", "-o", output, *flags, source],
                ".rs": ["rustc", source, *flags, "-o", output],
            }
            run(*others.get(source.suffix, [compiler, "-D_GNU_SOURCE", "-pthread", source, *flags, "-o", output]))
        return output

    return build_fixture


@pytest.fixture
def edges(build):
    """A program made of functions that are hard to probe."""
    return build("probes/edges.c", FIXTURES / "probes" / "edges_x86_64.S")


@pytest.fixture
def start():
    """start(COMMAND...) gives a Process, whose group is killed when the test ends."""
    started = []

    def start_process(*command, **options):
        started.append(Process(*command, **options))
        return started[-1]

    yield start_process
    for process in reversed(started):
        process.kill()


@pytest.fixture
def start_ready(start):
    """start_ready(COMMAND...) is like start, but first waits for the command to print "ready"."""

    def start_and_wait(*command):
        target = start(*command)
        assert target.read_line() == "ready"
        return target

    return start_and_wait


@pytest.fixture
def attach(start, bpf):
    """attach(ARGUMENTS...) starts snag on a running target, and waits until it says that it has attached."""
    return lambda *arguments, **options: start(SNAG, *arguments, **options).wait_for_error_text("attached")


@pytest.fixture(autouse=True)
def in_temporary_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def puppet_program(build):
    return build("engine/puppet.c", "-O2")


@pytest.fixture
def puppet(start, puppet_program):
    """puppet() starts a target that takes orders; puppet(COMMAND...) runs it another way."""
    return lambda *command: Puppet(start(*(command or [puppet_program])))


@pytest.fixture
def burn(build):
    return build("engine/burn.c", "-O2", "-fno-builtin", "-fomit-frame-pointer")


@pytest.fixture
def cgroup():
    made = Cgroup("job")
    yield made
    made.remove()
