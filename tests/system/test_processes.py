"""Forks, execs, cgroups and containers. Whatever probes every process does so on a binary built here."""

import os
import re
import select
import shutil
import signal
import time

import pytest
from harness import SNAG, TIMEOUT, counts, events, functions, run, snag, wait_until
from puppets import ATTACHES_IN_TIME, BOTH_WAYS_TO_ATTACH, OWN_PID_NAMESPACE, Puppet, children_of, descriptors_of
from puppets import paused, stacks_of, total, whole_share

pytestmark = pytest.mark.usefixtures("bpf")


def in_own_namespace(script):
    return run(*OWN_PID_NAMESPACE, "bash", "-ec", script, env={**os.environ, "SNAG": SNAG})


def test_a_child_that_is_not_followed_is_not_counted_and_is_freed(puppet, attach):
    target = puppet()
    tracer = attach("trace", "--count", "--json", "work", "-p", target.pid)
    target.order("fork")
    target.order("call", 100)
    wait_until(lambda: not target.order("trapped"), "the child to lose the trap")
    target.order("quit", 0)
    target.order("call", 7)
    assert counts(tracer.interrupt().stdout) == {"work": 7}


def test_freeing_children_costs_the_parent_no_hit(puppet, attach):
    target = puppet()
    target.order("thread")
    tracer = attach("trace", "--count", "--json", "work", "-p", target.pid)
    for _ in range(5):
        target.order("fork")
        target.order("quit", 0)
        target.order("call", 200000)
    assert counts(tracer.interrupt().stdout) == {"work": 1000000}


def test_following_children_old_and_new(puppet, attach, puppet_program):
    target, bystander = puppet(), puppet()
    target.order("fork")
    tracer = attach("trace", "--count", "--json", "-f", f"{puppet_program}:work", "-p", target.pid)
    target.order("call", 1)
    target.order("fork")
    target.order("call", 20)
    bystander.order("call", 4000)
    target.order("quit", 0)
    target.order("quit", 0)
    target.order("call", 300)
    assert counts(tracer.interrupt().stdout) == {"work": 321}


def test_one_call_and_then_exit_two_hundred_times(burn):
    loop = f"for i in $(seq 200); do {burn}; done"
    calls = events(snag("trace", "--json", "--stack", "-f", f"{burn}:once", "--", "sh", "-c", loop).stdout, "call")
    assert len({call["pid"] for call in calls}) == 200
    assert {tuple(functions(call)[:2] + functions(call)[-1:]) for call in calls} == {("once", "main", "_start")}


def test_a_followed_child_is_probed_in_time_or_that_is_said(burn):
    result = snag("trace", "--count", "--json", "-f", "burn:once", "--", "sh", "-c", f"{burn}; {burn} flat 200; {burn}")
    assert counts(result.stdout) == {"once": 2} or "attached late" in result.stderr


BRIEF_CHILDREN = {
    "function": ("incidents:main", "culprits/incidents.c", [], "overrun"),
    "watch": ("watch:config.limit if new < old", "culprits/incidents.c", [], "by_kernel"),
    "static": ("watch:config.limit if new < old", "culprits/incidents.c", ["-static"], "by_kernel"),
    "jit": ("jit:f", "jit/runtime.c", [], "gdb"),
    "py": ("py:__main__.f", None, [], "-S -c 'def f(): pass\nf()'"),
}


@pytest.fixture(params=BRIEF_CHILDREN.values(), ids=BRIEF_CHILDREN)
def brief_children(request, build):
    """A probe, and a script that starts 30 processes at once, each of which passes it once."""
    probe, source, flags, arguments = request.param
    program = shutil.copy(build(source, "-g", "-O1", *flags) if source else "/usr/bin/python3", ".")
    orders = "add 0 f\ncall 0 1" if probe.startswith("jit:") else ""
    return probe, f"for i in $(seq 30); do echo '{orders}' | {program} {arguments} >/dev/null & done; wait"


def seen_or_late(result):
    late = sum(map(int, re.findall(r" (?:late|ran on before).*: (\d+)$", result.stderr, re.MULTILINE)))
    return sum(row["count"] for row in events(result.stdout, "count")) + late


def test_each_of_many_brief_children_is_probed_in_time_or_counted_as_late(brief_children):
    probe, script = brief_children
    result = run(*OWN_PID_NAMESPACE, SNAG, "trace", "--count", "--json", "-f", probe, "--", "sh", "-c", script)
    assert seen_or_late(result) >= 30


def test_children_that_were_all_missed_are_no_proof_that_a_name_is_wrong(brief_children, start_ready, attach):
    probe, script = brief_children
    shell = start_ready("sh", "-c", f"echo ready; read line; {script}; echo done; read line; true")
    tracer = attach("trace", "--count", "--json", "-f", probe, "-p", shell.pid)
    with paused(tracer):
        shell.send()
        assert shell.read_line() == "done"
    shell.finish()
    assert seen_or_late(tracer.finish()) >= 30


@ATTACHES_IN_TIME
def test_exec_gives_a_new_context(puppet, attach, build):
    other = build("engine/puppet.c", "-O2", "-no-pie", "-DSPINNER=twirl", name="other")
    target = puppet(build("engine/puppet.c", "-O2", "-no-pie"))
    tracer = attach("trace", "--json", "--stack", "work", "-p", target.pid)
    recorder = attach("record", "-p", target.pid)
    target.order("call", 1)
    target.order("spin", 100)
    target.order("exec", other)
    target.order("call", 1)
    target.order("spin", 100)
    target.finish()
    calls = events(tracer.finish().stdout, "call")
    assert [(call["module"], call["comm"]) for call in calls] == [("puppet", "puppet"), ("other", "other")]
    assert all("main" in functions(call) and functions(call)[-1] == "_start" for call in calls)
    recorder.finish()
    spinners = {(frames[0], frame) for frames, _ in stacks_of() for frame in frames if frame in ("spin", "twirl")}
    assert spinners == {("puppet", "spin"), ("other", "twirl")}


@pytest.fixture
def unprivileged(start, build, puppet_program, tmp_path):
    """A puppet of one unprivileged user, which can exec ./other, a puppet that is setuid to another."""
    tmp_path.chmod(0o755)
    shutil.copy(puppet_program, "puppet")
    shutil.copy(build("engine/puppet.c", "-O2", "-DSPINNER=twirl", name="other"), "other")
    os.chown("other", 65533, 65533)
    os.chmod("other", 0o4755)
    return Puppet(start("./puppet", user=65534, group=65534, extra_groups=[]))


def become_setuid(target):
    target.order("exec", "./other")
    assert "Uid:\t65534\t65533" in open(f"/proc/{target.pid}/status").read()


@BOTH_WAYS_TO_ATTACH
def test_probes_outlive_the_exec_of_a_setuid_program(unprivileged, attach, environment):
    tracer = attach("trace", "--json", "--stack", "work", "-p", unprivileged.pid, env=environment)
    become_setuid(unprivileged)
    deadline = time.monotonic() + TIMEOUT
    while not select.select([tracer.popen.stdout], [], [], 0.01)[0]:
        unprivileged.order("call", 1)
        assert time.monotonic() < deadline
    unprivileged.order("call", 3)
    unprivileged.finish()
    result = tracer.finish()
    calls = events(result.stdout, "call")
    assert [call["args"]["arg0"] for call in calls[-4:]] == [0, 0, 1, 2]
    assert {(call["module"], functions(call)[1]) for call in calls} == {("other", "call_work")}
    assert "setuid" in result.stderr


def test_sampling_outlives_the_exec_of_a_setuid_program(unprivileged, attach):
    recorder = attach("record", "-f", "-p", unprivileged.pid)
    opened = descriptors_of(recorder, "[perf_event]")
    with paused(recorder):
        become_setuid(unprivileged)
        unprivileged.order("fork")
    # Each of the two gets an event on each CPU for its changes.
    wait_until(lambda: descriptors_of(recorder, "[perf_event]") >= opened + 2 * os.cpu_count(), "new events")
    child = children_of(unprivileged.pid)[0]
    unprivileged.order("spin", 200)
    unprivileged.order("quit", 0)
    unprivileged.order("spin", 200)
    unprivileged.finish()
    assert "setuid" in recorder.finish().stderr
    for pid in (child, unprivileged.pid):
        assert total(stacks_of("snag.data", "--pid", pid), "twirl") > 0


def test_a_setuid_program_that_ends_unseen_is_reported(unprivileged, attach):
    recorder = attach("record", "-p", unprivileged.pid)
    with paused(recorder):
        become_setuid(unprivileged)
        unprivileged.finish()
    assert "setuid" in recorder.finish().stderr


def test_a_cgroup_has_no_gap_at_the_exec_of_a_setuid_program(unprivileged, attach, cgroup):
    cgroup.add(unprivileged.pid)
    recorder = attach("record", "-F", "999", "--cgroup", cgroup.path)
    with paused(recorder):
        become_setuid(unprivileged)
        unprivileged.order("spin", 100)
        unprivileged.finish()
    assert "setuid" not in recorder.interrupt().stderr
    assert total(stacks_of(), "twirl") > 0


def test_a_reused_pid_never_has_the_old_names(build):
    first = build("engine/puppet.c", "-O2", "-no-pie")
    second = build("engine/puppet.c", "-O2", "-no-pie", "-DSPINNER=twirl", name="other")
    as_pid_500 = "echo 499 > /proc/sys/kernel/ns_last_pid; {} <<< 'spin 100'"
    script = "; ".join(as_pid_500.format(program) for program in (first, second)) + "; true"
    assert in_own_namespace(f'$SNAG record -a -F 999 -- bash -c "{script}"').stdout.split()[::2] == ["500", "500"]
    stacks = stacks_of("snag.data", "--pid", "500")
    spinners = {(frames[0], frame) for frames, _ in stacks for frame in frames if frame in ("spin", "twirl")}
    assert spinners == {("puppet", "spin"), ("other", "twirl")}


def test_all_means_this_namespace_and_never_snag(puppet_program, burn, start):
    start(burn, "flat", 60000)
    in_own_namespace(f"$SNAG record -a -F 999 -- {puppet_program} <<< 'spin 300'")
    assert {frames[0] for frames, _ in stacks_of()} == {"puppet"}


def test_ids_are_those_of_snags_namespace(puppet_program):
    # The inner namespace keeps the /proc of snag's namespace, so /proc/self gives the id that snag must show.
    nested = f"unshare --pid --fork sh -c 'read pid rest < /proc/self/stat; echo $pid; exec {puppet_program}'"
    result = in_own_namespace(f"$SNAG trace --json -a {puppet_program}:work -- {nested} <<< 'call 2'")
    outer, inner = map(int, result.stdout.split()[:2])
    assert outer > inner == 1
    assert [(call["pid"], call["tid"]) for call in events(result.stdout, "call")] == [(outer, outer)] * 2


def test_short_lived_processes_come_out_named(burn):
    in_own_namespace(f"$SNAG record -a -F 999 -- sh -c 'for i in $(seq 300); do {burn} flat 5; done'")
    stacks = [(frames, weight) for frames, weight in stacks_of() if frames[0] == "burn"]
    samples = events(snag("report", "--format", "json").stdout, "sample")
    assert len({sample["pid"] for sample in samples if "spin" in functions(sample)}) >= 297
    assert whole_share(stacks) >= 0.99


def test_in_a_container_no_sample_of_an_ending_thread_lacks_its_id(build, alone):
    run(*OWN_PID_NAMESPACE, SNAG, "record", "-F", 4999, "--", build("engine/brief_threads.c", "-O2"), 10000)
    samples = events(snag("report", "--format", "json").stdout, "sample")
    ending = [sample["tid"] for sample in samples if "do_exit" in functions(sample)]
    assert ending and all(sample["tid"] >= sample["pid"] for sample in samples)


@pytest.mark.parametrize("scope", [[], ["-a"]], ids=["launched", "all"])
def test_in_a_container_the_last_tracepoint_of_a_thread_has_its_id(build, scope):
    program = build("engine/brief_threads.c", "-O2")
    trace = [SNAG, "trace", *scope, "--json", "tracepoint:sched:sched_switch"]
    result = run(*OWN_PID_NAMESPACE, *trace, "--", program, 50)
    tids = {call["tid"] for call in events(result.stdout, "call") if call["tid"] != call["pid"]}
    # The process can end, and so cease to be a target, before its last threads have left their CPU.
    assert 40 < len(tids) <= 50 and 0 not in tids


def test_lost_process_changes_are_made_up_for(start, puppet_program, burn):
    # While snag is stopped, far more processes come and go than its ring can tell of.
    script = f"""
        $SNAG record -a -F 999 2> errors & recorder=$!
        until grep -q attached errors; do sleep 0.05; done
        kill -STOP $recorder
        taskset -c 0 sh -c 'for i in $(seq 1000); do {burn}; done'
        mkfifo orders; taskset -c 0 {puppet_program} < orders > answers & exec 3> orders
        until [ -s answers ]; do sleep 0.05; done
        kill -CONT $recorder
        # Samples find no room until it has caught up, and waits in poll() or ppoll() again.
        until grep -Eq '^(7|271) ' /proc/$recorder/syscall; do sleep 0.05; done
        echo 'spin 1500' >&3; exec 3>&-; wait $!
        kill -TERM $recorder; wait $recorder
    """
    in_own_namespace(script)
    assert "process changes lost" in open("errors").read()
    assert total(stacks_of(), "spin") > 500


def test_a_cgroup_counts_exactly_the_calls_inside_it(puppet, attach, cgroup, puppet_program):
    member, joiner, outsider = puppet(), puppet(), puppet()
    cgroup.add(member.pid)
    tracer = attach("trace", "--count", "--json", "puppet:work", "--cgroup", cgroup.path)
    member.order("call", 1)
    joiner.order("call", 50000)
    cgroup.add(joiner.pid, "below")
    joiner.order("call", 20)
    outsider.order("call", 60000)
    member.order("fork")
    member.order("call", 300)
    (cgroup.folder.parent / "cgroup.procs").write_text(str(joiner.pid))
    joiner.order("call", 70000)
    assert counts(tracer.interrupt().stdout) == {"work": 321}


def test_samples_carry_their_cgroup(puppet, attach, cgroup):
    joiner, outsider = puppet(), puppet()
    recorder = attach("record", "-F", "999", "--cgroup", cgroup.folder)
    cgroup.add(joiner.pid, "below")
    joiner.order("spin", 300)
    outsider.order("spin", 100)
    recorder.interrupt()
    samples = events(snag("report", "--format", "json").stdout, "sample")
    assert {(sample["pid"], sample["cgroup"]) for sample in samples} == {(joiner.pid, f"{cgroup.path}/below")}
    assert total(stacks_of(), "spin") > 150


def contained(start, program, folder, name):
    """Runs the program from an overlay in mount and PID namespaces of its own. Gives it, and its pid outside."""
    for part in ("lower", f"{name}/upper", f"{name}/work", f"{name}/merged"):
        (folder / part).mkdir(parents=True, exist_ok=True)
    if not (folder / "lower/puppet").exists():
        shutil.copy(program, folder / "lower")
    options = f"lowerdir={folder}/lower,upperdir={folder}/{name}/upper,workdir={folder}/{name}/work"
    script = f"mount -t overlay overlay -o {options} {name}/merged && exec {folder}/{name}/merged/puppet"
    target = Puppet(start(*OWN_PID_NAMESPACE, "sh", "-c", script))
    return target, children_of(target.process.pid)[0]


def test_a_target_on_overlayfs_in_its_own_namespaces(start, attach, puppet_program, tmp_path):
    target, pid = contained(start, puppet_program, tmp_path, "one")
    tracer = attach("trace", "--json", "--stack", "work", "-p", pid)
    target.order("call", 3)
    calls = events(tracer.interrupt().stdout, "call")
    assert [(call["pid"], functions(call)[1]) for call in calls] == [(pid, "call_work")] * 3


def test_two_containers_of_one_image_count_each_call_once(start, attach, cgroup, puppet_program, tmp_path):
    targets = [contained(start, puppet_program, tmp_path, name) for name in ("one", "two")]
    for _, pid in targets:
        cgroup.add(pid)
    tracer = attach("trace", "--count", "--json", "puppet:work", "--cgroup", cgroup.path)
    for target, _ in targets:
        target.order("call", 100)
    assert counts(tracer.finish(send_signal=signal.SIGTERM).stdout) == {"work": 200}
