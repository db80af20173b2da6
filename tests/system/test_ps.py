"""snag ps: the tree of jobs, processes and threads."""

import os
from pathlib import Path

import pytest
from harness import SNAG, events, run, snag, wait_until
from puppets import cgroup_name
from threads import wait_for_state

needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="namespaces and cgroups need root")


@pytest.fixture
def threads(build, start):
    def start_threads(*names, **options):
        process = start(build("named_threads.c"), *names, **options)
        return process, [int(tid) for tid in process.read_line().split()]

    return start_threads


def listed(kind, field, *arguments):
    return sorted(event[field] for event in events(snag("ps", "--json", *arguments).stdout, kind))


def test_a_process_with_its_threads(threads):
    process, tids = threads("reader", "writer")
    result = snag("ps", "--json", "-p", f"{process.pid},{process.pid}").stdout
    [found] = events(result, "process")
    assert (found["pid"], found["parent"], found["comm"]) == (process.pid, os.getpid(), "named_threads")
    names = {event["tid"]: event["comm"] for event in events(result, "thread")}
    assert names == {process.pid: "named_threads", tids[0]: "reader", tids[1]: "writer"}
    assert listed("thread", "tid", "-t", tids[1]) == [tids[1]]


def test_names_stay_text(threads):
    name = '\x1b[2J\n") Z 1'
    process, [tid] = threads(name)
    assert listed("thread", "comm", "-t", tid) == [name]
    assert snag("ps", "-t", tid).stdout.endswith(f'thread {tid} \\x1b[2J\\n") Z 1\n')


def test_a_main_thread_that_exited_is_left_out(threads):
    process, tids = threads("last", env={"MAIN_EXITS": "1"})
    wait_for_state(process.pid, "Z")
    assert listed("thread", "tid", "-p", process.pid) == tids


def test_bad_targets_are_named(threads):
    process, [tid] = threads("worker")
    assert "no process 2147483647" in snag("ps", "-p", 2**31 - 1, status=1).stderr
    assert f"-t {tid} or -p {process.pid}" in snag("ps", "-p", tid, status=1).stderr
    assert "cgroup" in snag("ps", "--cgroup", "/no/such/job", status=1).stderr
    assert "-p PID" in snag("ps", "1", status=2).stderr


@needs_root
def test_all_and_descendants_in_a_pid_namespace():
    script = """mkfifo ready
        sh -c 'sleep 600 & echo $$ $! > ready; wait' &
        read parent child < ready; echo $parent $child
        "$0" ps --json > all; "$0" ps --json -f -p $parent > family"""
    result = run("unshare", "-pf", "--kill-child", "--mount-proc", "sh", "-ec", script, SNAG)
    family = [int(pid) for pid in result.stdout.split()]
    assert [event["pid"] for event in events(Path("all").read_text(), "process")] == [1, *family]
    assert [event["pid"] for event in events(Path("family").read_text(), "process")] == family


@needs_root
def test_the_proc_of_another_namespace_is_refused():
    assert "--mount-proc" in run("unshare", "-pf", SNAG, "ps", "-p", 1, status=1).stderr


@pytest.fixture
def jobs():
    """A new cgroup with one inside it, as folders."""
    mounts = run("findmnt", "-nt", "cgroup2", "-o", "TARGET", status=None).stdout.splitlines()
    if not mounts:
        pytest.skip("cgroup v2 is not mounted")
    outer = Path(mounts[0]) / cgroup_name("ps")
    inner = outer / "two words"
    inner.mkdir(parents=True)
    yield outer, inner
    inner.rmdir()
    outer.rmdir()


@needs_root
def test_jobs_nest(jobs, threads):
    outer, inner = jobs
    (first, _), (second, [tid]), _ = threads(), threads("worker"), threads()
    (outer / "cgroup.procs").write_text(str(first.pid))
    (inner / "cgroup.procs").write_text(str(second.pid))
    for typed in (outer, f"{outer}/", f"/{outer.name}", outer.name, f"//{outer.name}/./"):
        assert snag("ps", "--cgroup", typed).stdout.splitlines() == [
            "job /",
            f"  job /{outer.name}",
            f"    process {first.pid} named_threads: {first.popen.args[0]}",
            f"    job /{outer.name}/two words",
            f"      process {second.pid} named_threads: {second.popen.args[0]} worker",
            f"        thread {second.pid} named_threads",
            f"        thread {tid} worker",
        ]
    assert listed("process", "job", "--cgroup", inner) == [f"/{outer.name}/two words"]
    assert inner.stat().st_ino in listed("job", "id", "--cgroup", inner)


def test_command_lines_and_families(start):
    parent = start("sh", "-c", "sh -c 'sleep 601 & echo; wait' & sleep 602 & wait", "\x1b[2J")
    parent.read_line()
    wait_until(lambda: snag("ps", "-f", "-p", parent.pid).stdout.count(" sleep: ") == 2, "the children")
    lines = [line for line in snag("ps", "-f", "-p", parent.pid).stdout.splitlines() if "process" in line]
    indents = [line.index("process") - lines[0].index("process") for line in lines]
    assert list(zip(indents, (line.split()[-1] for line in lines))) == [
        (0, "\\x1b[2J"), (2, "wait"), (4, "601"), (2, "602")]
    assert ["sleep", "601"] in listed("process", "command", "-f", "-p", parent.pid)
