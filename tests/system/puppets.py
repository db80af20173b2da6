"""Targets that do as they are told, and private corners of the machine in which to run snag on everything."""

import os
import secrets
import signal
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest
from harness import events, folded, snag, wait_until
from threads import wait_for_state

OWN_PID_NAMESPACE = ["unshare", "--pid", "--fork", "--kill-child", "--mount-proc"]
WITHOUT_MULTI = {"SNAG_NO_UPROBE_MULTI": "1"}
BOTH_WAYS_TO_ATTACH = pytest.mark.parametrize("environment", [{}, WITHOUT_MULTI], ids=["multi", "perf"])
# A running target waits 200 ms for the probes of a new library. Beside other tests, attaching them can take longer.
ATTACHES_IN_TIME = pytest.mark.usefixtures("alone")


class Puppet:
    """A running tests/fixtures/engine/puppet.c. `pid` is the id that it has in its own PID namespace."""

    def __init__(self, process):
        self.process = process
        self.pid = int(process.read_line())

    def order(self, *words):
        self.process.send(" ".join(str(word) for word in words))
        return int(self.process.read_line())

    def finish(self):
        return self.process.finish()


def summary(result):
    last = events(result.stdout)[-1]
    assert last["event"] == "summary"
    return last


def stacks_of(capture="snag.data", *options):
    return folded(snag("report", "--format", "folded", *options, capture).stdout)


def total(stacks, having=None):
    return sum(weight for frames, weight in stacks if having is None or having in frames)


def whole_share(stacks):
    return 1 - total(stacks, "[truncated]") / total(stacks)


def children_of(pid):
    return [int(word) for word in Path(f"/proc/{pid}/task/{pid}/children").read_text().split()]


def child_named(pid, name):
    [child] = [child for child in children_of(pid) if Path(f"/proc/{child}/comm").read_text() == f"{name}\n"]
    return child


def descriptors_of(process, *kinds):
    count = 0
    for descriptor in Path(f"/proc/{process.pid}/fd").iterdir():
        with suppress(FileNotFoundError):
            count += os.readlink(descriptor) in [f"anon_inode:{kind}" for kind in kinds]
    return count


def links_of(process):
    return descriptors_of(process, "bpf_link", "bpf-link")


def perf_links_of(process):
    """Without uprobe_multi there is one for each site and thread. snag's own sites count too, in no fixed order."""
    count = 0
    for description in Path(f"/proc/{process.pid}/fdinfo").iterdir():
        with suppress(FileNotFoundError):
            count += "link_type:\tperf\n" in description.read_text()
    return count


@contextmanager
def paused(process):
    process.popen.send_signal(signal.SIGSTOP)
    wait_for_state(process.pid, "T")
    yield
    process.popen.send_signal(signal.SIGCONT)


def cgroup_name(purpose):
    """A pid would not make it unique: each run has its own PID namespace, and a killed run leaves its cgroups."""
    return f"snag-test-{secrets.token_hex(4)}-{purpose}"


class Cgroup:
    """A new cgroup v2 below the test's own."""

    def __init__(self, name):
        mounts = [line.split() for line in Path("/proc/self/mounts").read_text().splitlines()]
        mount = next(Path(fields[1]) for fields in mounts if fields[2] == "cgroup2")
        own = next(line[3:] for line in Path("/proc/self/cgroup").read_text().splitlines() if line.startswith("0::"))
        self.path = os.path.join(own, cgroup_name(name))
        self.folder = mount / self.path.lstrip("/")
        self.folder.mkdir()

    def add(self, pid, below=""):
        (self.folder / below).mkdir(exist_ok=True)
        (self.folder / below / "cgroup.procs").write_text(str(pid))

    def remove(self):
        (self.folder / "cgroup.kill").write_text("1")
        wait_until(lambda: "populated 0" in (self.folder / "cgroup.events").read_text(), "an empty cgroup")
        for folder in [*(child for child in self.folder.iterdir() if child.is_dir()), self.folder]:
            folder.rmdir()


def code_of(pid, path=""):
    """The bytes of the program's own code, or of the first file with that in its path, as they are in memory now."""
    mappings = Path(f"/proc/{pid}/maps").read_text().splitlines()
    line = next(line for line in mappings if " r-xp " in line and path in line)
    start, end = (int(address, 16) for address in line.split()[0].split("-"))
    with open(f"/proc/{pid}/mem", "rb", buffering=0) as memory:
        return os.pread(memory.fileno(), end - start, start)


@contextmanager
def full_pipe():
    """The writing end of a pipe that has no room, and that nobody reads."""
    reader, writer = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
    with suppress(BlockingIOError):
        while os.write(writer, bytes(4096)):
            pass
    os.set_blocking(writer, True)
    try:
        yield writer
    finally:
        os.close(reader)
        os.close(writer)
