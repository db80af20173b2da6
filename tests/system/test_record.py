"""snag record: samples on a timer, at a call and off the CPU."""

import pytest
from harness import events, run, snag
from puppets import stacks_of, total, whole_share

pytestmark = pytest.mark.usefixtures("bpf")

RECURSIVE_PYTHON = """
import time
def f(n): return sum(map(lambda _: f(n - 1), range(2))) if n else 1
while time.process_time() < 1.5: f(12)
"""


def test_python_reaches_the_root():
    snag("record", "--", "/usr/bin/python3", "-c", RECURSIVE_PYTHON)
    stacks = stacks_of()
    assert total(stacks) > 500 and whole_share(stacks) >= 0.99
    assert total(stacks, "_PyEval_EvalFrameDefault") > 0.9 * total(stacks)


def test_three_hundred_frames_of_a_kilobyte(burn, tmp_path):
    snag("record", "--", burn, "deep", 2000)
    stacks = stacks_of()
    assert whole_share(stacks) >= 0.99
    assert {frames.count("descend") for frames, _ in stacks if "spin" in frames} == {301}
    assert (tmp_path / "snag.data").stat().st_size <= 100 * total(stacks)


def test_a_stack_past_the_limit_is_marked_and_explained(burn):
    result = snag("record", "-F", "99", "--", burn, "abyss", 300)
    spinning = [frames for frames, _ in stacks_of() if "spin" in frames]
    assert spinning and all(frames[1] == "[truncated]" for frames in spinning)
    assert "larger than the limit" in result.stderr


@pytest.mark.parametrize(
    "place, sign",
    [("signal", "handler"), ("altstack", "handler"), ("vdso", "clock_gettime"), ("plt", "labs"), ("kernel", "_[k]")],
)
def test_main_is_in_every_stack(burn, place, sign):
    # On some CPUs, few interrupts land in so short a function as labs.
    snag("record", "-F", 15000 if place == "plt" else 999, "--", burn, place, 400)
    inside = [frames for frames, _ in stacks_of() if {"spin", "call_often"} & set(frames) or "labs@plt" in frames]
    assert any(sign in frame for frames in inside for frame in frames)
    assert all("main" in frames for frames in inside)
    assert whole_share(stacks_of()) >= 0.99


@pytest.mark.parametrize("options", [["--count"], ["--hist", "--fast-returns"]])
def test_samples_inside_another_tracers_uprobes(burn, start, attach, options):
    target = start("sh", "-c", f"read line; exec {burn} uprobe 800")
    tracer = attach("trace", *options, "--no-placement", f"{burn}:stepped", "-p", target.pid)
    recorder = attach("record", "-p", target.pid)
    target.send()
    recorder.finish()
    tracer.finish()
    inside = [(frames, weight) for frames, weight in stacks_of() if "call_often" in frames or "stepped" in frames]
    assert total(inside, "stepped") > 100 and whole_share(stacks_of()) >= 0.95
    # While the kernel swaps a return address for a uretprobe, or back, it is in no place that BPF can read.
    swapping = {"uprobe_notify_resume_[k]", "__x64_sys_uretprobe_[k]"} if "--fast-returns" in options else set()
    assert [frames for frames, _ in inside if "main" not in frames and not swapping & set(frames)] == []
    assert whole_share([stack for stack in stacks_of() if not swapping & set(stack[0])]) >= 0.99


def test_stripped_functions_are_told_apart(burn):
    run("strip", "-o", "bare", burn)
    snag("record", "--", "./bare", "deep", 200)
    frames = max(stacks_of(), key=lambda stack: stack[1])[0]
    addresses = {
        name: int(address, 16)
        for address, _, name in (line.split() for line in run("nm", "--defined-only", burn).stdout.splitlines())
    }
    assert frames[-2:] == [f"bare+{addresses['descend']:#x}", f"bare+{addresses['spin']:#x}"]


def test_threads_born_later_are_sampled_once(puppet, attach):
    target = puppet()
    recorder = attach("record", "-p", target.pid)
    target.order("leave")
    target.order("spin", 500)
    recorder.interrupt()
    assert 350 < total(stacks_of(), "spin") < 750


def test_samples_at_entry(puppet_program):
    snag("record", "-e", "work", "--every", "10", "--", puppet_program, input="call 1000\n")
    [(frames, weight)] = stacks_of()
    assert frames[-2:] == ["call_work", "work"] and "main" in frames and weight == 100


def test_a_sample_in_json(burn):
    snag("record", "--", burn, "flat", 100)
    sample = next(
        e for e in events(snag("report", "--format", "json").stdout, "sample") if e["stack"][0]["function"] == "spin"
    )
    assert (sample["comm"], sample["weight"], sample["stack"][0]["module"]) == ("burn", 1, "burn")
    assert sample["pid"] == sample["tid"] and sample["cgroup"].startswith("/")


def test_off_cpu_weighs_waits_by_their_time(puppet, attach):
    target = puppet()
    target.order("thread")
    recorder = attach("record", "--off-cpu", "-p", target.pid)
    target.order("nap", 300)
    target.order("spin", 100)
    recorder.interrupt()
    stacks = stacks_of()
    assert total(stacks, "nap") >= 300e6 and total(stacks, "spin") < total(stacks, "nap")
    # This thread blocked before snag came, and has not woken since.
    assert total(stacks, "worker") >= 400e6
    assert all(frames[-1] == "__schedule_[k]" for frames, _ in stacks if "nap" in frames)
