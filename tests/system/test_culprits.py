"""System calls, tracepoints, signals, watchpoints, the heap and wall time, each on an incident with a known cause."""

import errno
import os
import re
import signal
from pathlib import Path

import pytest
from harness import FIXTURES, PLAIN_SNAG, SNAG, counts, events, functions, line_with, run, snag
from puppets import OWN_PID_NAMESPACE, stacks_of, total
from servers import http_get, start_nginx
from threads import wait_for_state, wait_in_system_call

pytestmark = pytest.mark.usefixtures("bpf")
SOURCE = "culprits/incidents.c"


@pytest.fixture
def incidents(build):
    return build(SOURCE, "-g", "-O1", "-fno-builtin")


@pytest.fixture
def during(incidents, start_ready, attach):
    """during(INCIDENT, ARGUMENTS...) attaches to a running process, lets the incident happen, and gives the result."""

    def observe(incident, *arguments, status=0):
        target = start_ready(incidents, incident)
        observer = attach(*arguments, "-p", target.pid)
        target.send()
        target.finish(status)
        return observer.finish()

    return observe


def calls(result):
    return events(result.stdout, "call")


def line_in(event, function):
    return next(frame["line"] for frame in event["stack"] if frame["function"] == function)


def test_failing_opens_have_their_paths_also_in_an_untouched_page(during):
    ends = events(during("opens", "trace", "--json", "syscall:openat if errno == ENOENT").stdout, "return")
    assert [(end["args"]["filename"], end["args"]["errno"], end["value"]) for end in ends] == [
        ("/no/such/file", "ENOENT", -2), ("/no/such/untouched", "ENOENT", -2)]


def test_system_calls_of_a_build_equal_straces():
    command = ["gcc", "-D_GNU_SOURCE", "-pipe", "-fsyntax-only", FIXTURES / SOURCE]
    run("setarch", "-R", "strace", "-f", "-c", "-U", "name,calls,errors", "-o", "theirs", *command)
    rows = (line.split() for line in Path("theirs").read_text().splitlines()[2:-2])
    theirs = {row[0]: [int(row[1]), int(row[2]) if row[2:] else 0] for row in rows}
    result = run("setarch", "-R", SNAG, "trace", "-f", "--json", "--count", "syscall:*", "--", *command)
    ours = {row["function"]: [row["count"], row["errors"]] for row in events(result.stdout, "count")}
    # strace counts the exec that begins the command, and no call that never returns.
    ours["execve"][0] += 1
    assert ours.pop("exit_group") == [2, 0] and ours == theirs and len(ours) > 15


def test_calls_that_seccomp_refuses_count_like_any_other(during):
    [row] = events(during("sandboxed", "trace", "--json", "--count", "syscall:getpgid").stdout, "count")
    assert (row["count"], row["errors"]) == (4, 2)
    assert [call["args"]["pid"] for call in calls(during("sandboxed", "trace", "--json", "syscall:getpgid"))] == [
        errno.EROFS, 0, errno.EAGAIN, 0]
    ends = events(during("sandboxed", "trace", "--json", "syscall:getpgid if errno").stdout, "return")
    assert [end["args"]["errno"] for end in ends] == ["EROFS", "EAGAIN"]


@pytest.mark.parametrize("incident", ["filtered_early", "filtered_late"])
def test_a_refused_call_counts_when_it_is_the_first_of_its_thread(incident, incidents, start_ready, attach):
    target = start_ready(incidents, incident)
    target.send()
    assert target.read_line() == "ready"
    tracer = attach("trace", "--json", "--count", "syscall:getpgid", "syscall:clone*", "-p", target.pid)
    target.send()
    target.finish()
    rows = {row["function"]: (row["count"], row["errors"]) for row in events(tracer.finish().stdout, "count")}
    assert {name: row for name, row in rows.items() if row[0]} == {"getpgid": (2, 2), "clone3": (1, 0)}


def test_a_wait_that_began_before_the_probe_is_no_refusal(incidents, start_ready, attach):
    target = start_ready(incidents, "woken")
    target.send()
    assert target.read_line() == "ready"
    wait_in_system_call(target.pid, 43)
    tracer = attach("trace", "--json", "--count", "syscall:accept", "-p", target.pid)
    target.send()
    target.finish()
    assert counts(tracer.finish().stdout) == {"accept": 0}


def test_a_glob_with_a_result_leaves_out_the_calls_that_never_return(during):
    result = during("opens", "trace", "--json", "--count", "syscall:* if errno")
    assert counts(result.stdout) == {"openat": 2, "syscall_500": 1} and "left out 3 matches" in result.stderr


def test_the_path_of_a_failing_open_in_nginx(start, attach):
    server = start_nginx(start)
    tracer = attach("trace", "--json", "--stack", "syscall:open* if errno == ENOENT", "-f", "-p", server.pid)
    assert b" 404 " in http_get("/logo.png")
    [end] = events(tracer.interrupt().stdout, "return")
    assert end["args"]["filename"] == "/no/such/site/logo.png" and "ngx_open_cached_file" in functions(end)


def test_a_stranger_makes_no_event(during, incidents, start_ready, attach):
    idle = start_ready(incidents, "opens")
    tracer = attach("trace", "--json", "syscall:openat", "signal:*", "tracepoint:sched_process_fork", "-p", idle.pid)
    for incident in "opens", "handled":
        run(incidents, incident)
    assert calls(tracer.interrupt()) == []


def test_a_tracepoint_has_the_kernels_types(during):
    result = during("threads", "trace", "--json", "--stack", "--print", "same=arg0->tgid == arg1->tgid,name=arg1->comm",
                    "tracepoint:sched_process_fork")
    assert [call["args"] for call in calls(result)] == [{"same": 1, "name": "incidents"}] * 4
    assert all({"kernel_clone", "threads", "main"} <= set(functions(call)) for call in calls(result))


def test_the_line_of_a_crash(during):
    [crash] = calls(during("crash", "trace", "--json", "--stack", "signal:fatal", status=-signal.SIGSEGV))
    assert crash["args"] == {"signal": "SIGSEGV", "code": 1, "address": "0x10", "sender": None}
    assert line_in(crash, "crash_at") == line_with("the crash", SOURCE) and functions(crash)[-1] == "_start"


def test_the_caller_of_a_null_pointer(during):
    [crash] = calls(during("null_call", "trace", "--json", "--stack", "signal:fatal", status=-signal.SIGSEGV))
    assert functions(crash)[1:3] == ["null_call", "main"] and functions(crash)[-1] == "_start"


def test_every_crash_of_a_machine(incidents):
    script = """mkfifo said; "$0" trace --json --stack -o out signal:fatal -a 2>said & exec 3<said; read attached <&3
        for incident in crash handled abort; do "$1" $incident </dev/null; done; kill -TERM $!; cat <&3; wait"""
    run(*OWN_PID_NAMESPACE, "sh", "-c", script, SNAG, incidents)
    crashes = events(Path("out").read_text(), "call")
    assert [(crash["args"]["signal"], "main" in functions(crash)) for crash in crashes] == [
        ("SIGSEGV", True), ("SIGABRT", True)]


def test_a_killed_process_dies_once_and_names_its_killer(incidents, start_ready, attach):
    target = start_ready(incidents, "terminated")
    tracer = attach("trace", "--json", "signal:fatal", "-p", target.pid)
    target.send()
    assert target.read_line() == "ready"
    target.finish(-signal.SIGTERM, signal.SIGTERM)
    assert [(call["args"]["signal"], call["args"]["sender"]) for call in calls(tracer.finish())] == [
        ("SIGTERM", os.getpid())]


def test_a_handled_signal_and_an_exit_with_threads_are_not_fatal(during):
    assert counts(during("handled", "trace", "--json", "--count", "signal:SIGPIPE", "signal:fatal").stdout) == {
        "SIGPIPE": 3, "fatal": 0}


def test_the_strcpy_that_overruns_into_a_field(during):
    [write] = calls(during("overrun", "trace", "--json", "--stack", "watch:config.limit if new < old"))
    assert write["args"] == {"old": 200, "new": 65} and "strcpy" in functions(write)[0]
    assert line_in(write, "rename_shop") == line_with("the overrun", SOURCE)


def test_a_watch_covers_threads_that_begin_later(during):
    assert counts(during("threads", "trace", "--json", "--count", "watch:counter").stdout) == {"counter": 4000}


def test_an_unaligned_word_fires_once_for_each_write_and_not_for_its_neighbour(during):
    found = calls(during("unaligned", "trace", "--json", "watch:packed.odd"))
    assert [call["args"]["new"] for call in found] == [n * 0x0101010101010101 for n in (1, 2, 3)]


def test_a_write_by_the_kernel_has_the_stack_of_its_system_call(during):
    [write] = calls(during("by_kernel", "trace", "--json", "--stack", "watch:config.limit if new != old"))
    assert write["args"] == {"old": 100, "new": 7} and "by_kernel" in functions(write)


@pytest.mark.parametrize("reader", ["syscall:openat", "tracepoint:kmem_cache_alloc if config.name[0]"])
def test_what_snag_reads_for_another_probe_is_no_access(during, reader):
    def accesses(*others):
        found = calls(during("name_to_kernel", "trace", "--json", "rwatch:config.name[0]", *others))
        own = sum(call["function"] == "config.name[0]" for call in found)
        assert (len(found) > own) == bool(others)
        return own

    assert accesses(reader) == accesses() >= 3


@pytest.mark.parametrize("probes, cause", [
    (["watch:config"], "has 12 bytes"),
    (["watch:nothing"], "nothing"),
    (["watch:*(int*)16"], "no memory at 0x10"),
    (["watch:counter", "watch:kept", "watch:config.limit", "watch:packed.odd"], "all 4 hardware breakpoints"),
    (["syscall:opne"], "no system call 'opne'"),
    (["syscall:exit_group if errno"], "exit_group never returns"),
    (["signal:SIGNOTHING"], "no signal"),
    (["tracepoint:sys_enter_read"], "write syscall:NAME"),
])
def test_refusals(incidents, start_ready, probes, cause):
    assert cause in snag("trace", *probes, "-p", start_ready(incidents, "overrun").pid, status=1).stderr


def test_a_small_leak_among_honest_allocations(during):
    during("leak", "record", "--heap")
    [(frames, size)] = stacks_of()
    assert (frames[-3:], size) == (["leak", "leak_one", "malloc"], 48)


@pytest.mark.parametrize("allocator", [None, "libjemalloc.so.2", "libtcmalloc_minimal.so.4"])
def test_each_way_to_allocate_counts_once(build, start, attach, allocator):
    environment = {**os.environ, "LD_PRELOAD": allocator} if allocator else None
    target = start(build("culprits/allocations.cc", "-g", "-O1", "-std=c++17", "-fno-builtin"), env=environment)
    assert target.read_line() == "ready"
    assert not allocator or allocator in Path(f"/proc/{target.pid}/maps").read_text()
    recorder = attach("record", "--heap", "-p", target.pid)
    target.send()
    expected = {name: int(size) for name, size in map(str.split, target.finish().stdout.splitlines())}
    recorder.finish()
    assert {name: total(stacks_of(), name) for name in expected} == expected and len(expected) == 8
    assert total(stacks_of()) == sum(expected.values())


def test_rusts_allocations(build):
    snag("record", "--heap", "--", build("culprits/forget.rs", "-g", "-O"))
    assert total(stacks_of(), "forget::forget") == 4000 and total(stacks_of(), "forget::honest") == 0


@pytest.mark.parametrize("command", [["sort", FIXTURES / SOURCE], ["bash", "-c", "declare -A a; a[x]=1; echo ${a[x]}"]],
                         ids=["sort", "bash"])
def test_bytes_in_use_equal_valgrinds(command):
    environment = {"PATH": os.environ["PATH"], "LC_ALL": "C"}
    # A program may keep a copy of its environment, so both runs get the one that valgrind makes. That preloads
    # libraries which the sanitizers cannot bear, so the plain snag is used.
    seen = run("valgrind", "-q", "env", env=environment).stdout
    report = run("valgrind", "--run-libc-freeres=no", *command, env=environment).stderr
    run(PLAIN_SNAG, "record", "--heap", "--", *command, env=dict(line.split("=", 1) for line in seen.splitlines()))
    theirs = int(re.search(r"in use at exit: ([\d,]+) bytes", report)[1].replace(",", ""))
    assert total(stacks_of()) == pytest.approx(theirs, rel=0.01)


def test_a_paused_snag_shows_no_freed_block_as_a_leak(incidents, start_ready, attach):
    target = start_ready(incidents, "leak")
    recorder = attach("record", "--heap", "--buffer", "256K", "-p", target.pid)
    recorder.popen.send_signal(signal.SIGSTOP)
    wait_for_state(recorder.pid, "T")
    target.send()
    wait_for_state(target.pid, "Z")
    assert "lost, since allocations came too quickly for --buffer: 1" in recorder.finish(0, signal.SIGCONT).stderr
    assert total(stacks_of()) == 48


def test_wall_time_that_is_read_after_the_run_keeps_its_weight():
    snag("record", "--wall", "--", "/usr/bin/python3", "-c", "sum(range(5_000_000))")
    weights = [event["weight"] for event in events(snag("report", "--format", "json").stdout, "sample")
               if "schedule" not in functions(event)]
    assert len(weights) > 10 and min(weights) > 0


def test_wall_time_adds_up_to_the_run(start_ready, attach):
    script = ("import sys, time\nprint('ready', flush=True); sys.stdin.readline()\n"
              "def rest(): time.sleep(0.5)\n"
              "def work():\n  end = time.monotonic() + 0.5\n  while time.monotonic() < end: pass\n"
              "rest(); work(); print('done', flush=True); sys.stdin.read()")
    target = start_ready("/usr/bin/python3", "-c", script)
    recorder = attach("record", "--wall", "-p", target.pid)
    target.send()
    assert target.read_line() == "done"
    recorder.interrupt()
    assert [total(stacks_of(), f"{name}_[j]") for name in ("rest", "work")] == pytest.approx([5e8, 5e8], rel=0.25)
