"""What a probe matches: all the places where a function is, each call once; lines; USDT probes."""

import pytest
from harness import FIXTURES, counts, events, functions, line_with, run, snag


@pytest.fixture
def places(build, request):
    compiler, flags = getattr(request, "param", ("gcc", "-O2 -g"))
    script = f"-Wl,--version-script={FIXTURES}/probes/places.map"
    library = build("probes/places_library.c", "-O2", "-shared", "-fPIC", script, name="libplaces.so")
    return build("probes/places.c", *flags.split(), str(library), compiler=compiler)


def each(*builds):
    return pytest.mark.parametrize("places", builds, indirect=True, ids=" ".join)


def count(*arguments, **options):
    return snag("trace", "--count", "--json", *arguments, **options)


def arguments_of(*arguments):
    return [call["args"] for call in events(snag("trace", "--json", *arguments).stdout, "call")]


def line_of(mark):
    return line_with(mark, "probes/places.c")


@each(("gcc", "-O0 -g"), ("gcc", "-O2 -g"), ("gcc", "-O2 -g -flto"), ("clang", "-O2 -g"))
def test_each_call_counts_once(bpf, places):
    names = ["chosen", "versioned", "namesake", "cloned", "split", "also_inlined", "only_inlined"]
    assert counts(count(*names, "--", places).stdout) == dict.fromkeys(names, 1000)


def test_the_fixture_has_what_it_is_for(places):
    symbols = run("nm", places).stdout
    assert "split.part.0" in symbols and "cloned.constprop.0" in symbols and "only_inlined" not in symbols


def test_an_ifunc_gives_its_implementations_arguments(bpf, places):
    assert [args["arg0"] for args in arguments_of("chosen", "--", places)] == [42] * 1000


def test_returns_of_forms_that_hand_over(bpf, places):
    returns = events(snag("trace", "-r", "--json", "chosen", "versioned", "--", places).stdout, "return")
    assert [event["how"] for event in returns] == ["returned"] * 2000


@pytest.mark.parametrize("flags", ["-O0", "-O2", "-O2 -fno-plt", "-O2 -fcf-protection -Wl,-z,now,-z,ibtplt"])
def test_a_call_that_one_form_passes_on_to_another_counts_once(bpf, build, flags):
    script = f"-Wl,--version-script={FIXTURES}/probes/handovers.map"
    library = build("probes/handovers_library.c", *flags.split(), "-shared", "-fPIC", script, name="libhandovers.so")
    program = build("probes/handovers.c", str(library))
    expected = {"calls": 100, "calls_by_name": 100, "jumps_by_name": 100, "recurses": 200, "chosen": 100}
    assert counts(count(*expected, "--", program).stdout) == expected
    output = snag("trace", "-r", "--json", "calls", "calls_by_name", "--", program).stdout
    assert [call["args"]["arg0"] for call in events(output, "call")] == sorted([*range(100)] * 2)
    assert [event["how"] for event in events(output, "return")] == ["returned"] * 200


def test_a_version_whose_name_another_module_has_taken_loses_no_call(bpf, build):
    script = f"-Wl,--version-script={FIXTURES}/probes/handovers.map"
    flags = ["-O2", "-Wl,-z,now", "-shared", "-fPIC", script]
    library = build("probes/handovers_library.c", *flags, name="libhandovers.so")
    program = build("probes/interposes.c", "-O2", "-Wl,--no-as-needed", str(library))
    assert counts(count("libhandovers:jumps_by_name", "--", program).stdout) == {"jumps_by_name": 100}


def test_a_jump_between_names_with_dots_is_a_call(bpf, build):
    result = count("turns:unit.*", "--", build("probes/turns.c", "-Os", "-g"))
    assert counts(result.stdout) == {"unit.first": 100, "unit.second": 100}
    assert "inlined" not in result.stderr


def test_an_inlined_copy_that_begins_with_a_loop_counts_no_turns(bpf, build):
    result = count("begins_with_loop", "--", build("probes/turns.c", "-Os", "-g"))
    assert counts(result.stdout) == {"begins_with_loop": 100}


def test_the_ifuncs_of_libc(bpf):
    script = "import ctypes; c = ctypes.CDLL(None); [(c.strspn(b'x', b'x' * n), c.wcslen(' ')) for n in range({})]"
    before, after = (
        counts(count("libc:strspn", "libc:wcslen", "--", "/usr/bin/python3", "-S", "-c", script.format(n)).stdout)
        for n in (0, 100)
    )
    assert after["strspn"] - before["strspn"] == 100
    assert after["wcslen"] - before["wcslen"] >= 100


def test_aliases_are_one_site(bpf, places):
    assert counts(count("places:[ao][lr]i*", "--no-inlines", "--", places).stdout) == {"alias|original": 1000}
    assert counts(count("places:alias", "--", places).stdout) == {"alias|original": 1000}


def test_a_clone_has_no_false_arguments(bpf, places):
    calls = arguments_of("cloned", "--", places)
    assert len(calls) == 1000
    assert all(args["n"] in (n, None) and args["constant"] in (3, None) for n, args in enumerate(calls))


def test_inlined_copies_are_marked_and_can_be_left_out(bpf, places):
    result = count("also_inlined", "--", places)
    (event,) = events(result.stdout, "count")
    assert event["inlined_sites"] > 0
    assert "may be too low" in result.stderr and "loop" not in result.stderr
    assert counts(count("also_inlined", "--no-inlines", "--", places).stdout) == {"also_inlined": 334}
    result = snag("trace", "-r", "--json", "also_inlined", "--", places)
    assert len(events(result.stdout, "return")) == 334
    assert "inlined" in result.stderr.replace("also_inlined", "")
    assert "only ever inlined" in snag("trace", "-r", "only_inlined", "--", places, status=1).stderr


def test_a_glob_keeps_the_matches_that_have_the_parameter(bpf, places):
    result = count("places:[am]* if n < 10", "--no-inlines", "--", places)
    assert counts(result.stdout) == {"alias|original": 10, "also_inlined": 4, "announces": 10}
    assert "left out 1 match" in result.stderr
    assert "^" in count(f"{places}:a* if nowhere", "--", places, status=None).stderr


@pytest.mark.parametrize("compiler", ["g++", "clang++"])
def test_cxx_names(bpf, build, compiler):
    program = build("probes/names.cc", "-g", "-O2", compiler=compiler)
    expected = {"ns::twice": 7, "ns::Parser::next": 6, "ns::Parser::operator*": 9, "ns::Parser::operator[]": 11,
                "ns::Parser::operator()": 12, "ns::Parser::name": 13}
    result = count(*expected, "ns::larger", "--", program)
    assert counts(result.stdout) == {**expected, "ns::larger<int>": 3, "ns::larger<long>": 5}
    result = count("ns::twice(int)", "ns::twice(const char *)", "ns::twice(char*)", "--", program)
    assert counts(result.stdout) == {"ns::twice(int)": 1, "ns::twice(char const*)": 2, "ns::twice(char*)": 4}


def test_rust_names(bpf, build):
    result = count("names::Parser::next", "names::check*", "--", build("probes/names.rs", "-O", "-g"))
    assert counts(result.stdout) == {"names::Parser::next": 7, "names::checked": 13}


@pytest.mark.parametrize("option", [[], ["--no-placement"]])
def test_go_names_and_stack_growth(bpf, build, option):
    result = count(*option, "main.descend", "main.(*Counter).Add", "--", build("probes/grow.go"))
    assert counts(result.stdout) == {"main.descend": 1000, "main.(*Counter).Add": 1}


@each(("gcc", "-O0 -g"), ("gcc", "-O2 -g"), ("clang", "-O0 -g"))
def test_lines(bpf, places):
    every, rare = (f"places.c:{line_of(mark)}" for mark in ("every call", "one call in ten"))
    assert counts(count(every, rare, "--", places, "lines").stdout) == {every: 1000, rare: 100}
    (variables,) = arguments_of(f"probes/{rare} if doubled == 40", "--", places, "lines")
    assert variables["doubled"] == 40 and variables["n"] in (20, None)
    opening = f"places.c:{line_of('long has_lines') + 1} if n == 7"
    assert [args["n"] for args in arguments_of(opening, "--", places, "lines")] == [7]


def test_a_line_without_code_moves_on(bpf, places):
    result = count(f"places.c:{line_of('without code')}", "--", places, "lines")
    assert counts(result.stdout) == {f"places.c:{line_of('every call')}": 1000}
    assert "has no code" in result.stderr


@each(("gcc", "-O0"), ("gcc", "-O2 -g"), ("clang", "-O2 -no-pie"))
def test_usdt(bpf, places):
    assert arguments_of("usdt:places:guarded", "--", places) == [{"arg0": n, "arg1": -n} for n in range(1000)]
    result = count("usdt:places:places:* if arg0 < 100", "--", places)
    assert counts(result.stdout) == {"places:guarded": 100, "places:twice": 550}


@pytest.mark.parametrize("protection", ["-fcf-protection=none", "-fcf-protection=full"])
@pytest.mark.parametrize("frames", ["-O0", "-O2 -fno-omit-frame-pointer", "-O2 -fomit-frame-pointer"])
def test_the_caller_is_in_the_stack_exactly_once(bpf, build, frames, protection):
    program = build("probes/returns.c", *frames.split(), protection)
    calls = events(snag("trace", "--stack", "--json", "c", "d", "--", program, "chain").stdout, "call")
    stacks = [[name for name in functions(call) if len(name) == 1 or name == "main"] for call in calls]
    assert stacks == [["c", "b", "a", "main"], ["d", "c", "b", "a", "main"]] * 10
