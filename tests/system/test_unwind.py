"""Samples of code whose frames are out of the ordinary still reach the root, by the right way."""

import re
from pathlib import Path

import pytest
from harness import SNAG, events, folded, functions, run, snag


def user_stacks():
    """Leaves out a thread that is exiting, which alone may have only kernel frames."""
    samples = folded(Path("out.folded").read_text())
    bare = [stack for stack, _ in samples if all(name.endswith("_[k]") for name in stack[1:])]
    assert [stack for stack in bare if "do_exit_[k]" not in stack] == []
    stacks = [([name for name in stack[1:] if not name.endswith("_[k]")], weight) for stack, weight in samples]
    return [(stack, weight) for stack, weight in stacks if stack]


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


GREEDY_PROGRAM = """
.cfi_sections {section}
.globl main
.type main, @function; main: .cfi_startproc; call greedy; xor %eax, %eax; ret; .cfi_endproc; .size main, . - main
.type greedy, @function; greedy: .cfi_startproc; {rules}; nop; ret; .cfi_endproc; .size greedy, . - greedy
.section .note.GNU-stack
"""
HUGE_REGISTER = ".cfi_undefined 60000000"
MANY_STATES = ".cfi_undefined 255; .rept 200000; .cfi_remember_state; .endr"


def end_entries_before_greedy():
    """Puts an end mark in place of main's entry in .eh_frame, so that only the index leads to that of greedy."""
    section = int(re.search(r" \.eh_frame +PROGBITS +\w+ (\w+)", run("readelf", "-SW", "greedy").stdout)[1], 16)
    main = re.search(r"(\w+) T main", run("nm", "greedy").stdout)[1]
    entry = int(re.search(rf"^(\w+) .* FDE .*pc={main}", run("readelf", "-wf", "greedy").stdout, re.M)[1], 16)
    with open("greedy", "r+b") as file:
        file.seek(section + entry)
        file.write(bytes(4))


@pytest.mark.parametrize(
    "section, rules, is_hidden",
    [
        (".eh_frame", HUGE_REGISTER, False),
        (".eh_frame", HUGE_REGISTER, True),
        (".eh_frame", MANY_STATES, False),
        (".debug_frame", HUGE_REGISTER, False),
    ],
    ids=["register", "hidden", "states", "debug_frame"],
)
def test_unwind_rules_cannot_take_the_machines_memory(bpf, section, rules, is_hidden):
    Path("greedy.s").write_text(GREEDY_PROGRAM.format(section=section, rules=rules))
    run("gcc", "-g", "greedy.s", "-o", "greedy")
    if is_hidden:
        end_entries_before_greedy()
    trace = [SNAG, "trace", "--json", "--stack", "greedy:greedy", "--", "./greedy"]
    result = run("/usr/bin/time", "-f", "%M", "-o", "peak", *trace)
    assert functions(events(result.stdout, "call")[0])[0] == "greedy"
    assert int(Path("peak").read_text()) < 400 << 10 and f"ignoring {section} of" in result.stderr
