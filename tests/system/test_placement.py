"""Moving a probe to a cheaper instruction changes no count and no value."""

import shutil
from pathlib import Path

import pytest
from harness import counts, events, is_supported, snag, wait_until
from threads import reads_input

BOTH_WAYS = ([], ["--no-placement"])

HARD_TO_PLACE = [
    "starts_with_push", "after_landing_pad", "after_sub", "changes_argument", "reads_variable", "stores_first",
    "loops_to_start", "loops_to_second", "loops_from_afar", "has_second_entry", "entered_by_neighbour",
    "starts_with_pushf", "starts_with_lock", "starts_with_vex", "starts_with_long_nop", "only_returns", "holds_data",
]

WORKLOADS = {
    "bash": ["-c", 'read; f() { local a=($1 b); case $1 in *2) echo "${a[@]^^}";; esac; }; '
                   'for i in 1 2 3; do f x$((i * 1)); printf -v s %q "$i $s"; [[ $s =~ 2 ]]; done; declare -p s'],
    "python3": ["-S", "-c", "import os; os.read(0, 1); A = type('A', (), dict(f=lambda s, n: divmod(n, 7))); "
                            "repr(sorted({str(n): A().f(n ** 30) for n in range(9)}.items())).encode(); os._exit(0)"],
}


def in_edges(names):
    return [f"edges:{name}" for name in names]


@pytest.mark.parametrize("option", BOTH_WAYS)
def test_functions_that_are_hard_to_place(bpf, edges, option):
    names = HARD_TO_PLACE + ["faults_first", "divides_first", "starts_with_exchange"]
    result = snag("trace", "--count", "--json", *option, *in_edges([*names, "second_entry"]), "--", edges)
    assert counts(result.stdout) == {**dict.fromkeys(names, 10), "second_entry": 20}

    calls = events(snag("trace", "--json", *option, *in_edges(HARD_TO_PLACE), "--", edges).stdout, "call")
    for name in HARD_TO_PLACE:
        assert [call["args"]["arg0"] for call in calls if call["function"] == name] == list(range(1, 11)), name


def test_a_refused_site_does_not_stop_the_others(bpf, edges):
    result = snag("trace", "--count", "--json", "edges:starts_with_*", "--", edges)
    assert counts(result.stdout)["starts_with_push"] == 10
    assert "starts_with_syscall" in result.stderr and "a system call" in result.stderr


def calls_by_function(text):
    calls = {}
    for call in events(text, "call"):
        calls.setdefault(call["function"], []).append(call["args"])
    return calls


@pytest.mark.parametrize("name", WORKLOADS)
def test_every_function_of_a_real_program(start, attach, tmp_path, name):
    """All four tracers watch one run, so that even a pid or a stack canary left in a register is the same for each."""
    if not is_supported("uprobe_multi"):
        pytest.skip("thousands of sites need uprobe_multi")
    copy = shutil.copy(f"/usr/bin/{name}", tmp_path / "copy")
    target = start(copy, *WORKLOADS[name], env={"LC_ALL": "C"})
    wait_until(lambda: reads_input(target.pid), "a read of stdin")
    common = ["trace", "--json", "--no-inlines", "--buffer", "64M", "-p", target.pid, "copy:*"]
    runs = [[*mode, *placement] for mode in (["--count"], []) for placement in BOTH_WAYS]
    tracers = [attach(*common, *options, "-o", f"{i}.json") for i, options in enumerate(runs)]
    target.send()
    target.finish()
    for tracer in tracers:
        tracer.finish()

    outputs = [Path(f"{i}.json").read_text() for i in range(len(runs))]
    assert all(events(output, "summary")[0]["lost"] == 0 for output in outputs)
    moved_counts, unmoved_counts = ({f: n for f, n in counts(output).items() if n} for output in outputs[:2])
    moved_calls, unmoved_calls = map(calls_by_function, outputs[2:])
    assert len(moved_counts) > 150
    assert moved_counts == unmoved_counts == {function: len(calls) for function, calls in moved_calls.items()}
    for function in unmoved_calls:
        assert moved_calls[function] == unmoved_calls[function], function
