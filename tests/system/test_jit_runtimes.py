"""Profiles of real runtimes. tests/bench/jit_table.py runs the same workloads under perf as well."""

import re
import time
from collections import Counter
from pathlib import Path

import pytest
from harness import SNAG, events, functions, line_with, run, snag, wait_until
from jit_runtimes import WORK, compile_for_lli, perf_map_path, postgres
from jit_workloads import WORKLOADS, Snag, leaving_its_pid, remove_perf_map
from puppets import child_named, code_of, paused, stacks_of, total, whole_share
from runtimes import unknown_java, unknown_node
from threads import wait_for_state

pytestmark = pytest.mark.usefixtures("bpf")


@pytest.mark.parametrize("name", WORKLOADS)
def test_jit_code_is_named_and_reaches_the_root(name, request):
    workload, expected = WORKLOADS[name]
    profiler = Snag()
    request.addfinalizer(remove_perf_map)
    workload(profiler)
    shares = profiler.shares()
    assert shares.samples >= 100 and shares.named >= 0.99, shares
    assert shares.rooted >= (0.99 if name.startswith("lli") else 0.95), shares
    assert any(re.search(expected, ";".join(frames)) for frames, _ in profiler.stacks())
    assert "has no names" not in profiler.errors


def test_samples_wait_until_the_jvm_has_written_all_of_its_map(start, attach, request):
    request.addfinalizer(remove_perf_map)
    java = start(*leaving_its_pid(*unknown_java(), "-XX:+PreserveFramePointer", WORK / "Work.java"))
    assert java.read_line() == "ready"
    run("jcmd", java.pid, "Compiler.perfmap")
    first, rest = perf_map_path(java.pid).read_text().split("\n", 1)
    perf_map_path(java.pid).unlink()
    recorder = attach("record", "-o", "out.folded", "-p", java.pid)
    java.send()
    assert java.read_line() == "done"
    with perf_map_path(java.pid).open("w") as file:
        print(first, file=file, flush=True)
        time.sleep(0.3)  # So that snag sees the map while it is incomplete.
        file.write(rest)
    recorder.interrupt()
    stacks = Path("out.folded").read_text()
    assert ";Interpreter_[j];" in stacks and ";JavaCalls::call_helper;[unknown]" not in stacks
    java.finish()


def test_code_without_cfi_or_frame_pointer_has_the_same_callers():
    """PostgreSQL's descriptor gives CFI for the code of which its jitdump gives only the bytes."""
    def callers(name):
        profiler = Snag()
        WORKLOADS[name][0](profiler)
        found = Counter()
        for frames, weight in profiler.stacks():
            plain = [re.sub(r"_\d+_\d+_", "", frame) for frame in frames]
            found.update({pair: weight for pair in zip(plain, plain[1:]) if pair[1].endswith("[j]")})
        return found

    guessed, known = callers("PostgreSQL jitdump"), callers("PostgreSQL descriptor")
    assert sum(weight for pair, weight in guessed.items() if pair in known) > 0.98 * guessed.total() > 0


def test_stacks_pass_the_stubs_of_a_lazy_compiler(tmp_path, start):
    probe = "libLLVM-14.so.1:llvm::orc::LazyCallThroughManager::resolveTrampolineLandingAddress"
    program = ["lli-14", "--jit-kind=orc-lazy", compile_for_lli(tmp_path), 1, 1, "wait"]
    trace = start(SNAG, "trace", "--json", "--stack", "-o", "calls.json", probe, "--", *program)
    assert trace.read_line() == "ready"
    # The stubs are known by their bytes, so the process must live until its stacks have been unwound.
    wait_until(lambda: '"drive"' in Path("calls.json").read_text(), "a call from drive")
    trace.finish()
    calls = [functions(call) for call in events(Path("calls.json").read_text(), "call")]
    assert next(stack for stack in calls if "drive" in stack)[-1] == "_start"


def test_a_flame_graph_of_lli(tmp_path):
    snag("record", "-o", "flame.svg", "--", "lli-14", "--jit-kind=orc", compile_for_lli(tmp_path), 50, 2000000)
    assert {"drive", "spin"} <= set(re.findall(r"<title>(\w+) ", Path("flame.svg").read_text()))


def test_a_launched_program_has_names_however_short_its_life(tmp_path):
    program = ["lli-14", "--jit-kind=orc", compile_for_lli(tmp_path), 10, 2000000]
    for _ in range(5):
        snag("record", "-F", 5000, "--", *program)
        stacks = stacks_of()
        assert total(stacks, "drive_[j]") and not total(stacks, "[unknown]_[j]")


def test_sampling_takes_its_gate_out_of_the_loader(tmp_path, start_ready):
    recorder = start_ready(SNAG, "record", "--", "lli-14", compile_for_lli(tmp_path), 1, 1, "wait")
    pid = child_named(recorder.pid, "lli-14")
    untouched = code_of(recorder.pid, "/ld-linux")
    wait_until(lambda: code_of(pid, "/ld-linux") == untouched, "the trap to go")
    recorder.finish()


def test_no_child_of_a_sampled_compiler_waits_at_a_gate():
    snag("record", "--", "clang-14", "-O2", WORK / "work.c")
    samples = events(snag("report", "--format", "json").stdout, "sample")
    of_children = [sample for sample in samples if sample["pid"] != samples[0]["pid"]]
    assert of_children and not any(name.endswith("await_answer") for each in of_children for name in functions(each))


def test_a_runtime_that_ends_unwatched_is_counted(tmp_path, start):
    program = ["lli-14", "--jit-kind=orc", compile_for_lli(tmp_path), 50, 2000000]
    recorder = start(SNAG, "record", "--", "sh", "-c", 'echo $$; read _; exec "$@"', "sh", *program)
    pid = int(recorder.read_line())
    with paused(recorder):
        recorder.send()
        wait_for_state(pid, "Z")
    assert "ended before snag could watch them, so their code lacks names: 1\n" in recorder.finish().stderr


def test_lines_come_from_dwarf_and_from_a_jitdump(tmp_path):
    def lines_of(function, *command):
        snag("record", "--", *command)
        samples = events(snag("report", "--format", "json").stdout, "sample")
        frames = (frame for sample in samples for frame in sample["stack"] if function in frame["function"])
        return {(Path(frame["file"]).name, frame["line"]) for frame in frames if "line" in frame}

    def place_of(text, path):
        return path.name, line_with(text, path)

    lli = ["lli-14", "--jit-kind=mcjit", compile_for_lli(tmp_path, "-g"), 50, 2000000]
    assert place_of("total += f(", WORK / "work.c") in lines_of("drive", *lli)
    # Otherwise V8 may inline spin before it has optimised it on its own.
    node = [*unknown_node(), "--perf-prof", "--no-turbo-inlining", WORK / "work.js", 500]
    assert place_of("sum * 31", WORK / "work.js") in lines_of("*spin", *node)


def test_every_object_of_a_thousand_short_queries(attach):
    with postgres() as connect:
        session = connect("jit_debugging_support=on")
        watch = attach("jit", "--watch", "--callable", "--json", "-o", "seen.json", "-p", session.backend)
        for i in range(1000):
            assert session.query(f"select i + {i} from generate_series(1, 1) i;") == str(i + 1)
        session.query("set jit = off; select 1;")
        assert "lost, and" not in watch.interrupt().stderr
    seen = events(Path("seen.json").read_text(), "jit")
    added, removed = (Counter(e["name"] for e in seen if e["action"] == action) for action in ("added", "removed"))
    assert added == removed and set(added.values()) == {1}
    assert len({name.split("_")[1] for name in added if name.startswith("evalexpr_")}) == 1000


def test_two_sources_give_one_name(attach):
    with postgres() as connect:
        session = connect("jit_debugging_support=on", "jit_profiling_support=on")
        session.send("begin; declare c cursor for select i + 1 from generate_series(1, 9) i; fetch 1 from c;")
        assert session.read_line() == "2"
        seen = events(snag("jit", "--callable", "--json", "-p", session.backend).stdout, "jit")
    assert "gdb" in {event["source"] for event in seen}
    assert len({event["address"] for event in seen}) == len(seen)


def test_names_the_flag_that_a_runtime_lacks():
    errors = snag("record", "--", *unknown_node(), WORK / "work.js", 500).stderr
    assert errors.count("--perf-basic-prof") == 1


def test_erlang_has_whole_stacks_also_in_its_builtins(request):
    request.addfinalizer(remove_perf_map)
    run("erlc", WORK / "work.erl")
    profiler = Snag()
    profiler.launch(*leaving_its_pid("erl", "+JPperf", "map", "+S", 1, "-noshell", "-s", "work", "main"))
    for inner in "$work:fib/1_[j]", "md5_1":
        stacks = [stack for stack in profiler.stacks() if inner in stack[0]]
        assert whole_share(stacks) >= 0.98 and total(stacks, "$work:main/0_[j]") >= 0.98 * total(stacks) > 50
    assert "not valid" not in profiler.errors


def test_a_leaf_that_is_known_from_a_perf_map_keeps_its_caller(build, request):
    request.addfinalizer(remove_perf_map)
    profiler = Snag()
    profiler.launch(*leaving_its_pid(build("jit/leaves.c", "-O2")))
    stacks = [stack for stack in profiler.stacks() if "leaf_[j]" in stack[0]]
    assert total(stacks, "caller_[j]") >= 0.99 * total(stacks) > 100


@pytest.mark.parametrize("wrapper", [[], ["unshare", "--time", "--monotonic=100000"]], ids=["plain", "other_clock"])
def test_samples_wait_for_any_jitdump_that_is_buffered(build, wrapper):
    profiler = Snag()
    profiler.launch(*wrapper, build("jit/leaves.c", "-O2"), "dump")
    assert total(profiler.stacks(), "leaf_[j]") > 100 and profiler.shares().named >= 0.99
