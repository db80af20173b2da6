"""Go programs, built by each toolchain that SNAG_GO names, or else by the one on the PATH."""

import functools
import os
import re
import shutil
from pathlib import Path

import pytest
import signatures_abroad
from harness import FIXTURES, SEED, counts, events, functions, run, snag, wait_until
from puppets import stacks_of, total, whole_share

pytestmark = pytest.mark.usefixtures("bpf")
STRIPPED = ("-ldflags=-s -w",)
BUILDS = {"plain": (), "stripped": STRIPPED, "stripped_pie": (*STRIPPED, "-buildmode=pie")}


@pytest.fixture(scope="session", params=os.environ.get("SNAG_GO", "go").split(), ids=lambda go: go.split("/")[-3:][0])
def go(request, tmp_path_factory):
    @functools.cache
    def build(source, *flags):
        output = tmp_path_factory.mktemp("go") / Path(source).stem
        environment = {**os.environ, "CGO_ENABLED": "1", "CC": shutil.which("gcc"), "GOTOOLCHAIN": "local"}
        run(request.param, "build", *flags, "-o", output, FIXTURES / "truth" / source, env=environment, timeout=500)
        return output

    return build


def test_arguments_and_results(go):
    probes = ["main.padded", "main.spilled", "main.failed", "main.nothing"]
    result = snag("trace", "-r", "--json", *probes, "--", go("calls.go"))
    padded, spilled, failed, nothing = events(result.stdout, "return")
    assert padded["args"] == {"p": {"A": 1, "B": 2, "C": 3, "D": 4}, "n": {"On": True, "Name": "depot"}}
    assert padded["value"] == {"A": 2, "B": 3, "C": 4, "D": 5}
    # An older Go leaves the blank parameter out of the DWARF, and the places of those on the stack depend on it.
    passed = {"small": -5, "a": "a", "b": "bb", "c": "ccc", "tail": 200}
    on_stack = spilled["args"]["row"], spilled["args"]["last"], spilled["value"]
    assert on_stack in [(None, None, None), ([6, 7, 8], {"Name": "last", "On": True}, [6, 200])]
    assert {name: spilled["args"][name] for name in passed} == passed
    assert failed["args"]["code"] == 42 and failed["args"]["problem"] == "no"
    assert (nothing["args"], nothing["value"]) == ({}, None)


@pytest.mark.parametrize("flags", [(), ("-gcflags=-N -l",)], ids=["optimised", "debug"])
def test_generated_signatures(go, flags):
    source, calls = signatures_abroad.Go(SEED).generate(200)
    Path("signatures.go").write_text(source)
    result = snag("trace", "-r", "--json", "main.sig_*", "--", go(Path("signatures.go").absolute(), *flags))
    wrong, lacking = signatures_abroad.compare(calls, events(result.stdout, "return"))
    assert not wrong and lacking < 0.1


@pytest.mark.parametrize("build", BUILDS)
@pytest.mark.parametrize("function", ["main.Choose", "main.(*Stack).Push"])
def test_generic_code_is_counted_by_its_name(go, build, function):
    result = snag("trace", "--count", "--json", function, "--", go("calls.go", *BUILDS[build]))
    assert sum(counts(result.stdout).values()) == 20


def test_arguments_of_generic_code(go):
    calls = events(snag("trace", "--json", "main.Choose", "main.(*Stack).Push", "--", go("calls.go")).stdout, "call")
    choose, push = (call["args"] for call in calls[:2])
    assert (choose["a"], choose["b"], choose["n"], push["item"], push["weight"]) == (100, 200, 0, 100, 7)


@pytest.mark.parametrize("build", BUILDS)
@pytest.mark.parametrize("place", ["inC", "inRuntime", "inVDSO"])
def test_stacks_go_on_across_a_switch(go, build, place):
    snag("record", "-F", 4000, "--no-lines", "--", go("switches.go", *BUILDS[build]), place)
    stacks = stacks_of()
    inside = [(frames, weight) for frames, weight in stacks if "main.main" in frames]
    assert total(inside, f"main.{place}") >= 0.9 * total(stacks) > 100
    assert whole_share(stacks) >= 0.98 and total(inside, f"main.{place}") >= 0.98 * total(inside)
    assert ["[truncated]", "runtime.systemstack", "gosave_systemstack_switch"] not in [one[1:] for one, _ in stacks]


def test_an_inlined_copy_is_probed_where_it_is_entered(go):
    assert counts(snag("trace", "--count", "--json", "main.search", "--", go("inlined.go")).stdout) == {
        "main.search": 1000}


CALLBACK_PATH = ["main.main", "main.inCallback", "relay", "main.calledBack", "relay", "main.calledBack"]


def is_in_order(names, frames):
    rest = iter(frames)
    return all(name in rest for name in names)


@pytest.mark.parametrize("build", BUILDS)
def test_a_call_back_from_c_has_the_frames_of_both(go, build):
    snag("record", "-F", 4000, "--no-lines", "--", go("callbacks.go", *BUILDS[build]), "spin")
    stacks = stacks_of()
    path = [name if name != "relay" or build == "plain" else "runtime.asmcgocall" for name in CALLBACK_PATH]
    right = [(frames, weight) for frames, weight in stacks if is_in_order([*path, "main.spin"], frames)]
    assert total(right) >= 0.99 * total(stacks, "main.spin") > 100


@pytest.mark.parametrize("place, sender", [("signalsInGo", "syscall.Tgkill"), ("signalsInC", "raise")])
def test_a_signal_handler_has_the_frames_of_both_stacks_under_it(go, place, sender):
    snag("record", "-F", 4000, "--no-lines", "--", go("callbacks.go"), place)
    stacks = [(frames, weight) for frames, weight in stacks_of() if {sender, "runtime.sigtrampgo"} <= set(frames)]
    path = ["runtime.goexit", *CALLBACK_PATH, "main.signalOften", "runtime.sigtrampgo"]
    right = [(frames, weight) for frames, weight in stacks if is_in_order(path, frames)]
    assert total(right) >= 0.98 * total(stacks) > 20


def test_calls_back_from_a_thread_of_c(go):
    snag("record", "-F", 8000, "--no-lines", "--", go("callbacks.go"), "thread")
    stacks = [(frames, weight) for frames, weight in stacks_of() if "crosscall2" in frames]
    right = [(frames, weight) for frames, weight in stacks
             if is_in_order(["start_thread", "relayOften", "crosscall2"], frames) and frames.count("crosscall2") == 1]
    assert total(right) >= 0.98 * total(stacks) > 100


def test_the_stack_of_a_thread_that_waits_in_c(go, start_ready):
    target = start_ready(go("callbacks.go"), "wait")
    wait_until(lambda: "pause" in snag("stack", "-p", target.pid).stdout, "the pause")
    stacks = [functions(event)[::-1] for event in events(snag("stack", "--json", "-p", target.pid).stdout, "stack")]
    [waiting] = [frames for frames in stacks if "pause" in frames]
    assert is_in_order(["runtime.goexit", *CALLBACK_PATH, "pause"], waiting)


@pytest.mark.parametrize("flags", BUILDS.values(), ids=BUILDS)
def test_goroutines_equal_gos_own_dump(go, start_ready, flags):
    target = start_ready(go("waiters.go", *flags))
    ours = {event["id"]: event for event in events(snag("stack", "--goroutines", "--json", "-p", target.pid).stdout)}
    assert "1000 goroutines" in snag("stack", "--goroutines", "-p", target.pid).stdout
    target.send()
    dump = re.findall(r"goroutine (\d+) \[(.*?)\]:\n(\S+)\(.*\n", target.finish().stdout)
    # The goroutine that spins may be running each time that snag looks, and its stack is then marked as truncated.
    unrooted = [event for event in ours.values() if functions(event)[-1] != "runtime.goexit"]
    assert len(dump) == 1005 and len(unrooted) <= 1, unrooted[:2]
    assert all(event["state"] in ("running", "runnable", "preempted", "copystack") and
               functions(event)[-1] == "[truncated]" for event in unrooted), unrooted
    for number, state, function in (row for row in dump[1:] if ours[int(row[0])] not in unrooted):
        event = ours[int(number)]
        assert function == "main.spin" or event["state"] == state
        assert function in functions(event) or (flags and "Mutex" in function), (function, functions(event))


def test_a_parameter_after_a_blank_one_is_not_taken_for_it():
    Path("blank.go").write_text("package main\n//go:noinline\nfunc f(a int, _ int, c int) int { return a + c }\n"
                                "func main() { println(f(1, 2, 3)) }\n")
    run("go", "build", "-o", "blank", "blank.go")

    def printed(expression):
        result = snag("trace", "--json", "--print", expression, "main.f", "--", "./blank", status=None)
        return [call["args"][expression] for call in events(result.stdout, "call")]

    assert (printed("arg0"), printed("c")) == ([1], [3]) and printed("arg1") in ([], [2], [None])
