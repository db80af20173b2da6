"""snag trace: which threads and libraries it covers, what it prints, and how a run ends."""

import os
import re
import signal

import pytest
from harness import SNAG, TIMEOUT, counts, events, functions, is_supported, run, snag, wait_until
from puppets import ATTACHES_IN_TIME, BOTH_WAYS_TO_ATTACH, WITHOUT_MULTI, Puppet, paused, perf_links_of, summary
from threads import wait_for_state

pytestmark = pytest.mark.usefixtures("bpf")


@pytest.fixture
def plugin(build):
    return build("engine/plugin.c", "-O2", "-shared", "-fPIC", name="libplugin.so")


def leave(target):
    target.order("leave")
    wait_for_state(target.pid, "Z")


def test_counts_a_function_of_bash():
    loop = "f(){ :; }; for((i=0;i<1000;i++)); do f; done"
    assert snag("trace", "--count", "push_context", "--", "bash", "-c", loop).stdout.split()[2:4] == [
        "1000",
        "push_context",
    ]


@BOTH_WAYS_TO_ATTACH
def test_threads_from_before_and_after_beside_an_untraced_copy(puppet, attach, environment):
    target, bystander = puppet(), puppet()
    for _ in range(4):
        target.order("thread")
    tracer = attach("trace", "--count", "--json", "work", "-p", target.pid, env={**os.environ, **environment})
    for _ in range(4):
        target.order("thread")
    bystander.order("call", 1000)
    assert not bystander.order("trapped")
    target.order("run", 1000)
    assert counts(tracer.interrupt().stdout) == {"work": 8000}
    assert not target.order("trapped")


def test_one_thread(puppet, attach):
    target = puppet()
    tid = target.order("thread")
    target.order("thread")
    tracer = attach("trace", "--json", "work", "-t", tid)
    target.order("call", 5)
    target.order("run", 7)
    assert [call["tid"] for call in events(tracer.interrupt().stdout, "call")] == [tid] * 7


def test_several_processes_and_the_end_of_the_last(puppet, attach):
    first, second = puppet(), puppet()
    tracer = attach("trace", "--count", "--json", "work", "-p", f"{first.pid},{second.pid},{first.pid}")
    first.order("call", 3)
    first.finish()
    second.order("call", 4)
    second.finish()
    assert counts(tracer.finish().stdout) == {"work": 7}


@BOTH_WAYS_TO_ATTACH
@pytest.mark.parametrize("leaves", ["before", "after"])
def test_a_process_whose_main_thread_has_exited(puppet, attach, leaves, environment):
    target = puppet()
    for _ in range(3):
        target.order("thread")
    if leaves == "before":
        leave(target)
    tracer = attach("trace", "--count", "--json", "work", "-p", target.pid, env=environment)
    # A perf event ends with its thread, and calls pass unseen until snag has opened one on each of the other four.
    has_gap = leaves == "after" and not is_supported("uprobe_multi", env=environment)
    sites = perf_links_of(tracer)
    if leaves == "after":
        leave(target)
    wait_until(lambda: not has_gap or perf_links_of(tracer) == 5 * sites > 0, "probes on the other threads")
    target.order("thread")
    target.order("run", 1000)
    target.order("call", 10)
    result = tracer.interrupt()
    assert ("gaps in probing" in result.stderr) == has_gap
    assert counts(result.stdout) == {"work": 4010}


@pytest.mark.parametrize("exits", ["main", "heir", "all"])
def test_a_gap_in_probing_is_reported_though_the_process_ends_first(puppet, puppet_program, attach, exits):
    target = puppet()
    if exits == "heir":
        leave(target)
    elif exits == "all":
        target.order("thread")
    tracer = attach("trace", "--count", "--json", f"{puppet_program}:work", "-p", target.pid, env=WITHOUT_MULTI)
    target.order("call", 1)
    with paused(tracer):
        if exits != "all":
            leaving = max(os.listdir(f"/proc/{target.pid}/task"), key=lambda tid: int(tid) != target.pid)
            leave(target)
            wait_until(lambda: exits == "main" or leaving not in os.listdir(f"/proc/{target.pid}/task"), "its exit")
        target.order("call", 20)
        target.finish()
    result = tracer.finish()
    if exits == "all":
        assert counts(result.stdout) == {"work": 21} and "gaps" not in result.stderr
    else:
        assert re.search(r"gaps in probing.*: 1\n", result.stderr)


def test_probes_on_one_address_count_once_without_a_main_thread(puppet, puppet_program, attach):
    target = puppet()
    leave(target)
    probes = [f"{puppet_program}:work", f"{puppet_program}:work if arg0 < 3"]
    tracer = attach("trace", "--count", "--json", *probes, "-p", target.pid)
    sites = perf_links_of(tracer)
    target.order("thread")
    wait_until(lambda: perf_links_of(tracer) == 2 * sites > 0, "probes on the new thread")
    target.order("call", 10)
    assert [line["count"] for line in events(tracer.interrupt().stdout, "count")] == [10, 3]


def test_json_of_a_call(puppet_program):
    result = snag("trace", "--json", "--stack", "work", "-o", "calls", "--", puppet_program, input="call 3\n")
    lines = events(open("calls").read())
    calls = [line for line in lines if line["event"] == "call"]
    assert [call["args"]["arg0"] for call in calls] == [0, 1, 2]
    pid = int(result.stdout.split()[0])
    for call in calls:
        assert (call["pid"], call["tid"], call["comm"], call["module"]) == (pid, pid, "puppet", "puppet")
        assert functions(call)[:2] == ["work", "call_work"] and functions(call)[-1] == "_start"
    assert (lines[-1]["event"], lines[-1]["events"], lines[-1]["lost"]) == ("summary", 3, 0)


def test_every(puppet_program):
    result = snag("trace", "--json", "--every", "10", "work", "--", puppet_program, input="call 35\n")
    assert [call["args"]["arg0"] for call in events(result.stdout, "call")] == [9, 19, 29]


def test_a_capture_holds_the_trace(puppet_program):
    live = snag("trace", "--json", "-w", "calls.data", "work", "--", puppet_program, input="call 3\n")
    replayed = snag("report", "--format", "json", "calls.data")
    assert len(events(live.stdout, "call")) == 3 and events(replayed.stdout, "call") == events(live.stdout, "call")


def test_a_glob(puppet_program):
    result = snag("trace", "--count", "--json", "puppet:*work", "--", puppet_program, input="call 3\ncall 4\n")
    assert counts(result.stdout) == {"work": 7, "call_work": 2}


@BOTH_WAYS_TO_ATTACH
@pytest.mark.parametrize("module", ["", "libplugin:", "{}:"])
def test_a_library_is_probed_before_its_constructor(puppet_program, plugin, module, environment, go_alone):
    # Perf's uprobes share one lock in the kernel, which another tracer's detach can keep while our thread is held.
    if environment:
        go_alone()
    probe = module.format(plugin) + "plugin_work"
    orders = f"open {plugin}\n" * 2
    result = snag(
        "trace", "--json", "--stack", probe, "--", puppet_program, input=orders, env={**os.environ, **environment}
    )
    calls = events(result.stdout, "call")
    assert len(calls) == 22 and "late" not in result.stderr, result.stderr
    assert "plugin_start" in functions(calls[0]) and all("main" in functions(call) for call in calls)
    assert {functions(call)[-1] for call in calls} == {"_start"}


def test_a_library_that_musl_opens(build):
    plugin = build("engine/plugin.c", "-shared", "-fPIC", compiler="musl-gcc", name="libplugin.so")
    command = ["--", build("engine/puppet.c", compiler="musl-gcc")]
    result = snag("trace", "--count", "--json", "libplugin:plugin_work", *command, input=f"open {plugin}\n")
    assert counts(result.stdout) == {"plugin_work": 11} and "late" not in result.stderr


@ATTACHES_IN_TIME
def test_a_pending_probe_on_a_running_process(puppet, attach, plugin):
    target = puppet()
    tracer = attach("trace", "--count", "--json", "libplugin:plugin_work", "-p", target.pid)
    target.order("open", plugin)
    assert counts(tracer.interrupt().stdout) == {"plugin_work": 11}


def test_a_long_wait_for_a_probe_is_told_of_and_so_is_its_end(puppet, attach, plugin):
    target = puppet()
    tracer = attach("trace", "--count", "--json", "libplugin:plugin_work", "-p", target.pid)
    tracer.wait_for_error_text("still waiting")
    assert "libplugin:plugin_work" in tracer.early_errors
    target.order("open", plugin)
    tracer.wait_for_error_text("the wait is over").interrupt()


def test_a_hangup_completes_the_output(puppet, attach):
    target = puppet()
    tracer = attach("trace", "--count", "--json", "work", "-p", target.pid)
    target.order("call", 5)
    assert counts(tracer.finish(send_signal=signal.SIGHUP).stdout) == {"work": 5}


def test_a_static_program_and_a_script(build, tmp_path):
    static = build("engine/burn.c", "-O2", "-static")
    assert counts(snag("trace", "--count", "--json", "once", "--", static).stdout) == {"once": 1}
    script = tmp_path / "script"
    script.write_text("#!/bin/bash\nf(){ :; }; f; f\n")
    script.chmod(0o755)
    assert counts(snag("trace", "--count", "--json", "push_context", "--", script).stdout) == {"push_context": 2}


def test_a_full_buffer_loses_only_what_it_counts(puppet, attach):
    target = puppet()
    tracer = attach("trace", "--json", "--buffer", "64K", "work", "-p", target.pid)
    with paused(tracer):
        target.order("call", 50000)
    result = tracer.interrupt()
    delivered, lost = len(events(result.stdout, "call")), summary(result)["lost"]
    assert delivered > 0 and lost > 0 and delivered + lost == 50000
    assert f"{lost} lost" in result.stderr


def test_max_rate_detaches_and_says_so(puppet, attach):
    target = puppet()
    tracer = attach("trace", "--count", "--max-rate", "1000", "work", "-p", target.pid)
    target.order("call", 900)
    assert target.order("trapped")
    target.order("call", 100000)
    tracer.wait_for_error_text("is detached")
    wait_until(lambda: not target.order("trapped"), "the trap to go")
    tracer.interrupt()


def test_the_status_is_the_commands(puppet_program):
    snag("trace", "--count", "work", "--", puppet_program, input="quit 7\n", status=7)
    snag("trace", "--count", "push_context", "--", "bash", "-c", "kill -TERM $$", status=128 + signal.SIGTERM)


def test_a_duration_ends_the_run(puppet):
    target = puppet()
    assert counts(snag("trace", "--count", "--json", "-d", "0.1", "work", "-p", target.pid).stdout) == {"work": 0}
    assert not target.order("trapped")


def test_a_launched_command_runs_on_after_a_signal_to_snag(start, puppet_program):
    tracer = start(SNAG, "trace", "--count", "--json", "-o", "counts", "work", "--", puppet_program)
    target = Puppet(tracer)
    target.order("call", 5)
    tracer.popen.terminate()
    assert tracer.popen.wait(TIMEOUT) == 0
    assert counts(open("counts").read()) == {"work": 5}
    assert not target.order("trapped")


def test_a_launched_command_inherits_nothing_of_snag():
    # bash blocks SIGCHLD around a fork, so grep takes its place rather than look at it from a child.
    script = "ls /proc/$$/fd; ulimit -n; exec grep -E 'SigIgn|SigBlk|TracerPid' /proc/$$/status"
    command = ["bash", "-c", script]
    limited = ["prlimit", "--nofile=500:5000"]
    traced = run(*limited, SNAG, "trace", "--count", "-o", "/dev/null", "push_context", "--", *command)

    def without_private_signals(text):
        # glibc keeps signals 32 and 33 for itself, and any program that starts a thread resets one of them.
        return re.sub(r"(?<=SigIgn:\t)\w+", lambda mask: hex(int(mask[0], 16) & ~(3 << 31)), text)

    assert without_private_signals(traced.stdout) == without_private_signals(run(*limited, *command).stdout)
    # A shell would hide a blocked SIGCHLD, by unblocking it.
    own_mask = ["grep", "SigBlk", "/proc/self/status"]
    assert snag("trace", "--count", "-o", "/dev/null", "libc:read", "--", *own_mask).stdout == run(*own_mask).stdout


def test_user():
    result = snag("trace", "--count", "-o", "counts", "push_context", "--user", "nobody", "--", "bash", "-c", "id")
    assert result.stdout == run("id", "nobody").stdout
