"""Return probes: right answers however a function is left, and a target that never notices."""

import pytest
from harness import TIMEOUT, counts, events, functions, is_supported, run, snag

BUILDS = [("gcc", "-O0"), ("gcc", "-O2"), ("gcc", "-O2 -fcf-protection"), ("clang", "-O2")]
OPTIMISED = BUILDS[1:]


@pytest.fixture
def program(build, request):
    compiler, flags = getattr(request, "param", ("gcc", "-O2"))
    return build("probes/returns.c", "-g", *flags.split(), compiler=compiler)


def each(builds):
    return pytest.mark.parametrize("program", builds, indirect=True, ids=" ".join)


def trace(*arguments):
    result = snag("trace", "-r", "--json", *arguments)
    assert events(result.stdout, "summary")[0]["lost"] == 0
    return result


def endings(result, function):
    """The value of each call that returned; for any other, how it ended."""
    returns = [event for event in events(result.stdout, "return") if event["function"] == function]
    for event in returns:
        assert (event["duration_ns"] is not None) == (event["how"] == "returned")
    return [event["value"] if event["how"] == "returned" else event["how"] for event in returns]


def assert_each_is_timed_from_its_own_call(result, function):
    """For a function that is not recursive, so that its calls end in their order."""
    calls, returns = (
        [event for event in events(result.stdout, kind) if event["function"] == function] for kind in ("call", "return")
    )
    for call, end in zip(calls, returns, strict=True):
        assert end["how"] == "unwound" or end["duration_ns"] == end["time_ns"] - call["time_ns"]


@each(BUILDS)
def test_deep_recursion_pairs_every_return(bpf, program):
    result = trace("recurse", "--", program, "recurse")
    calls, returns = events(result.stdout, "call"), events(result.stdout, "return")
    assert [call["args"]["depth"] for call in calls] == list(range(1000, 0, -1))
    assert endings(result, "recurse") == list(range(1, 1001))
    for call, end in zip(reversed(calls), returns):
        assert end["duration_ns"] == end["time_ns"] - call["time_ns"]


@each(BUILDS)
def test_longjmp(bpf, program):
    result = trace("jumps_away", "--", program, "longjmp")
    assert endings(result, "jumps_away") == [n + 1 if n % 2 == 0 else "unwound" for n in range(10)]
    assert_each_is_timed_from_its_own_call(result, "jumps_away")


@pytest.mark.parametrize("option", [[], ["--fast-returns"]])
def test_setjmp_keeps_its_return_address(bpf, program, option):
    result = trace(*option, "libc:_setjmp", "--", program, "longjmp")
    assert endings(result, "_setjmp").count(0) >= 10


@pytest.mark.parametrize("compiler", ["g++", "clang++"])
@pytest.mark.parametrize("level", ["-O0", "-O2"])
def test_exception(bpf, build, compiler, level):
    program = build("probes/names.cc", "-g", level, compiler=compiler)
    result = trace("throws_if_odd", "passes_through", "catches", "--", program)
    for function in ("throws_if_odd", "passes_through"):
        assert endings(result, function) == ["unwound" if n % 2 else n for n in range(10)]
        assert_each_is_timed_from_its_own_call(result, function)
    assert endings(result, "catches") == [-n if n % 2 else n for n in range(10)]


def test_rust_panic(bpf, build):
    result = trace("names::checked", "--", build("probes/names.rs", "-O", "-g"))
    ends = [(event["args"]["value"], event["how"]) for event in events(result.stdout, "return")]
    assert ends == [(n, "unwound" if n == 3 else "returned") for n in (0, 0, 1, 1, 2, 2, 3, 4, 4, 5, 5, 6, 6)]


@pytest.mark.parametrize("option", [[], ["--fast-returns"], ["--no-placement"]])
def test_go_stack_growth(bpf, build, option):
    result = trace(*option, "main.descend", "--", build("probes/grow.go"))
    assert len(events(result.stdout, "call")) == 1000
    assert [event["how"] for event in events(result.stdout, "return")] == ["returned"] * 1000


def test_goroutines_that_take_turns_on_a_thread(bpf, build):
    result = trace("main.yield", "--", build("probes/turns.go"))
    assert [event["how"] for event in events(result.stdout, "return")] == ["returned"] * 2000


def test_coroutine_that_changes_threads(bpf, program):
    result = trace("yields", "--", program, "coroutine")
    (call,), (end,) = events(result.stdout, "call"), events(result.stdout, "return")
    assert (end["how"], end["value"]) == ("returned", 42)
    assert end["tid"] != call["tid"]


def test_seccomp_allow_list(bpf, program):
    result = trace("leaf", "recurse", "--", program, "seccomp")
    assert (endings(result, "leaf"), endings(result, "recurse")) == ([2], [1, 2, 3])


@each(OPTIMISED)
def test_tail_calls(bpf, program):
    result = trace("tail_*", "--", program, "tail")
    assert endings(result, "tail_first") == [10 * n + 11 for n in range(10)]
    assert endings(result, "tail_second") == [value for n in range(10) for value in (10 * n + 11, 10 * n + 1)]
    assert endings(result, "tail_to_library") == [7] * 10
    assert endings(result, "tail_to_pointer") == [11 * n + 10 for n in range(10)]


@each(OPTIMISED)
def test_mutual_tail_calls_each_end_once(bpf, program):
    result = trace("is_even", "--", program, "mutual")
    assert [call["args"]["n"] for call in events(result.stdout, "call")] == [6, 4, 2, 0]
    assert endings(result, "is_even") == ["tail_call"] * 3 + [1]


@each(BUILDS)
def test_a_jump_table_is_no_exit(bpf, program):
    assert endings(trace("picks", "--", program, "switch"), "picks") == [*range(100, 106), *[-1] * 4]


@pytest.mark.parametrize("strip", [[], ["-s", "-rdynamic"]])
def test_return_from_a_cold_part(bpf, build, strip):
    assert "has_cold_part.cold" in run("nm", build("probes/returns.c", "-g", "-O2")).stdout
    result = trace("has_cold_part", "--", build("probes/returns.c", "-g", "-O2", *strip), "cold")
    assert endings(result, "has_cold_part") == [n if n % 5 else -n for n in range(10)]


@pytest.mark.parametrize("option", [[], ["--fast-returns"], ["--no-placement"]])
def test_functions_with_odd_shapes(bpf, edges, option):
    names = ["only_returns", "only_jumps", "jumps_if_odd", "runs_on", "loops_to_start", "loops_by_table", "after_sub"]
    result = trace(*option, *names, "reads_return_address", "--", edges)
    numbers = range(1, 11)
    assert endings(result, "only_jumps") == [2 * n for n in numbers]
    assert endings(result, "jumps_if_odd") == [2 * n if n % 2 else n for n in numbers]
    assert endings(result, "runs_on") == [2 * n + 200 for n in numbers]
    assert endings(result, "after_sub") == list(numbers)
    assert endings(result, "loops_to_start") == endings(result, "loops_by_table") == [0] * 10
    assert [type(value) for value in endings(result, "only_returns")] == [int] * 10


@pytest.mark.parametrize("option", [[], ["--fast-returns"]])
def test_stacks_stay_whole(bpf, program, option):
    result = trace(*option, "--stack", "a", "b", "c", "d", "--", program, "chain")
    calls = [call for call in events(result.stdout, "call") if call["function"] == "d"]
    assert len(calls) == 10
    for call in calls:
        assert [name for name in functions(call) if name != "repeat"][:5] == ["d", "c", "b", "a", "main"]
    assert endings(result, "a") == list(range(10))


def test_fast_returns_say_what_they_lose(bpf, program):
    result = trace("--fast-returns", "recurse", "--", program, "recurse")
    returned = [value for value in endings(result, "recurse") if value != "unwound"]
    if is_supported("uretprobes") and not is_supported("emulation"):
        assert "64" in result.stderr and returned == list(range(937, 1001))
    else:
        assert returned == list(range(1, 1001))


@pytest.mark.parametrize(
    "probe, mode, expected",
    [("leaf if retval == 2 * n - 3", "leaf", [4]), ("has_cold_part if retval < 0", "cold", [5]),
     ("tail_first if n > 2 && retval < 60", "tail", [3, 4])],
)
def test_condition_on_the_result(bpf, program, probe, mode, expected):
    result = trace(probe, "--", program, mode)
    assert [call["args"]["n"] for call in events(result.stdout, "call")] == expected
    assert len(events(result.stdout, "return")) == len(expected)
    assert sum(counts(snag("trace", "--count", "--json", probe, "--", program, mode).stdout).values()) == len(expected)


def test_condition_on_the_duration(bpf, program):
    returns = events(trace("sleeps if duration >= 200000000", "--", program, "sleep").stdout, "return")
    assert 200000 in [event["value"] for event in returns]
    assert all(event["duration_ns"] >= 200000000 for event in returns)


@pytest.mark.parametrize("option", [[], ["--fast-returns"]])
def test_histogram_holds_every_call(bpf, program, option):
    result = snag("trace", "--hist", "--json", *option, "a", "d", "--", program, "chain")
    histograms = {event["function"]: event for event in events(result.stdout, "histogram")}
    assert {name: event["count"] for name, event in histograms.items()} == {"a": 10, "d": 10}


@pytest.mark.parametrize("condition", ["", " if pid > 0"], ids=["plain", "conditional"])
@pytest.mark.parametrize("option", [[], ["--fast-returns"]])
def test_a_histogram_spans_a_sleep(bpf, start, attach, option, condition):
    target = start("sh", "-c", "echo ready; read line; exec sleep 0.05")
    assert target.read_line() == "ready"
    timer = attach("trace", "--hist", "--json", *option, f"libc:clock_nanosleep{condition}", "-p", target.pid)
    target.send()
    [histogram] = events(timer.finish().stdout, "histogram")
    [bucket] = histogram["buckets"]
    assert 50e6 <= histogram["total_ns"] < TIMEOUT * 1e9 and histogram["count"] == 1
    assert bucket["low_ns"] <= histogram["total_ns"] < bucket["high_ns"]
