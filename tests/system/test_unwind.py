"""Samples of code whose frames are out of the ordinary still reach the root, by the right way."""

from pathlib import Path

import pytest
from harness import folded, snag


def user_stacks():
    samples = folded(Path("out.folded").read_text())
    return [([name for name in stack[1:] if not name.endswith("_[k]")], weight) for stack, weight in samples]


def share(samples, condition):
    return sum(weight for stack, weight in samples if condition(stack)) / sum(weight for _, weight in samples)


@pytest.mark.parametrize("place", ["plt", "vdso", "handler", "trampoline"])
@pytest.mark.parametrize("flags", [[], ["-static"], ["-fuse-ld=lld"]], ids=["bfd", "static", "lld"])
def test_main_is_in_every_stack(attach, start, build, place, flags):
    target = start(build("unwind/places.c", "-O2", *flags), place)
    assert target.read_line() == "ready"
    recorder = attach("record", "-o", "out.folded", "-p", target.pid)
    target.send()
    assert target.read_line() == "done"
    recorder.interrupt()
    samples = user_stacks()
    assert share(samples, lambda stack: stack[0] == "_start" and "main" in stack) >= 0.99
    assert share(samples, lambda stack: f"in_{place}" in stack) >= 0.9


@pytest.mark.parametrize("link_flags", ["", "-w", "-w -s"], ids=["debug_frame", "frame_pointers", "stripped"])
def test_goroutines(bpf, build, link_flags):
    snag("record", "-o", "out.folded", "--", build("unwind/busy.go", f"-ldflags={link_flags}"))
    samples = user_stacks()
    assert share(samples, lambda stack: "[truncated]" not in stack and len(stack) >= 3) >= 0.8
    if "-s" not in link_flags:
        inside = [(stack, weight) for stack, weight in samples if stack[-1] in ("main.inner", "main.leaf")]
        callers = ["main.main.func1", "main.outer", "main.inner"]
        assert share(inside, lambda stack: stack[0].startswith("runtime.goexit") and stack[1:4] == callers) == 1
