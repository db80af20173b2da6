"""Arguments and results, by name and type."""

from collections import Counter
from pathlib import Path

import pytest
import signatures
import signatures_abroad
from harness import FIXTURES, SEED, events, run, snag

pytestmark = pytest.mark.usefixtures("bpf")
BUILDS = [("gcc", "-O0"), ("gcc", "-O2"), ("clang", "-O0"), ("clang", "-O2")]


def trace(program, *arguments):
    return snag("trace", "--json", *arguments, "--", program).stdout


def arguments_by_function(output):
    return {event["function"]: event["args"] for event in events(output, "call")}


def results_by_function(output):
    return {event["function"]: event["value"] for event in events(output, "return")}


@pytest.mark.parametrize("dwarf", ["-gdwarf-4", "-gdwarf-5"])
@pytest.mark.parametrize("compiler, level", BUILDS)
def test_generated_signatures_agree_with_the_source_and_with_gdb(compiler, level, dwarf):
    source, calls = signatures.generate(f"{SEED}{dwarf}", 200)
    Path("signatures.c").write_text(source)
    run(compiler, level, dwarf, "-w", "signatures.c", "-o", "signatures")
    output = trace("./signatures", "-r", "signatures:sig_*")
    arguments, results = arguments_by_function(output), results_by_function(output)
    script = FIXTURES / "values" / "gdb_values.py"
    by_gdb = {call["function"]: call for call in events(run("gdb", "-batch", "-nx", "-x", script, "signatures").stdout)}
    assert len(arguments) == len(results) == len(by_gdb) == len(calls)

    tally, wrong = Counter(), []
    for call in calls:
        expected = {"args": call.arguments, "value": call.result}
        ours = signatures.scalars(expected, {"args": arguments[call.name], "value": results[call.name]}, call.name)
        theirs = {path: value for path, _, value in signatures.scalars(expected, by_gdb[call.name], call.name)}
        for path, value, shown in ours:
            kind = "floats" if isinstance(value, float) else "others"
            tally[kind] += 1
            tally[f"{kind} unavailable"] += shown is None
            tally["same as gdb"] += shown is not None and shown == theirs.get(path)
            tally["gdb unavailable"] += theirs.get(path) is None
            tally["gdb wrong"] += theirs.get(path) not in (None, value)
            if shown not in (None, value):
                wrong.append((path, value, shown))
    print(f"\n{compiler} {level} {dwarf}: {dict(tally)}")
    assert not wrong
    assert tally["others unavailable"] < tally["others"] * (0.03 if level == "-O0" else 0.15)
    assert tally["same as gdb"] > tally["others"] * 0.75


@pytest.mark.parametrize("compiler", ["gcc", "clang"])
def test_generated_functions_that_use_parts_of_structs(compiler):
    source, calls = signatures.generate(SEED, 200, uses_parts=True)
    Path("signatures.c").write_text(source)
    run(compiler, "-O2", "-g", "-w", "signatures.c", "-o", "signatures")
    wrong, lacking = signatures_abroad.compare(calls, events(trace("./signatures", "-r", "signatures:sig_*"), "return"))
    assert not wrong and lacking < 0.3


@pytest.mark.parametrize("level, most_lacking", [("0", 0.4), ("3", 0.7)])
def test_generated_signatures_in_rust(level, most_lacking):
    source, calls = signatures_abroad.Rust(SEED).generate(150)
    Path("signatures.rs").write_text(source)
    run("rustc", "-g", f"-Copt-level={level}", "signatures.rs")
    returns = events(trace("./signatures", "-r", "signatures:signatures::sig_*"), "return")
    wrong, lacking = signatures_abroad.compare(calls, returns)
    assert not wrong and lacking < most_lacking


@pytest.mark.parametrize("compiler, level", BUILDS)
def test_strings_unions_arrays_and_odd_conventions(build, compiler, level):
    output = trace(build("values/kinds.c", "-g", level, compiler=compiler), "kinds:take_*", "kinds:change_at_once")
    strings = [call["args"]["text"] for call in events(output, "call") if call["function"] == "take_string"]
    assert strings == ["from the file", "", "0x0", None, "a" * 256, "b" * 256, "end", None]
    calls = arguments_by_function(output)
    assert calls["take_records"] == {
        "record": {"tag": "full", "name": "short", "grid": [[1, 2], [3, 4]], "#3": {"inner": 5}, "next": "0x1000"},
        "none": "0x0",
        "wild": "0x8",
        "large": {"first": 1, "numbers": [7, 8] + [0] * 30},
    }
    # An optimising clang 14 gives this no location, as it does for an argument that callers do not pass.
    assert calls["take_oddities"].pop("wide") in [{"low": 4, "high": 3}] + [None] * (compiler + level == "clang-O2")
    assert calls["take_oddities"] == {
        "word": {"number": 16, "text": "0x10"},
        "mode": 3,
        "vector": None,
        "z": None,
        "after": 99,
    }
    assert calls["take_varargs"] == {"format": "%d", "count": 1}
    assert calls["take_foreign"] == {"a": 11, "b": 22, "c": 33}
    changed = calls["change_at_once"]
    assert changed["unused"] in (1, None) and changed["changed"] in (5, None) and changed["kept"] == 7


@pytest.mark.parametrize("compiler", ["gcc", "clang"])
def test_a_constant_that_a_parameter_gets_later_is_not_its_argument(build, compiler):
    program = build("values/overwritten.c", "-g", "-O2", compiler=compiler)
    calls = arguments_by_function(trace(program, "overwritten:set_*", "overwritten:keep_*", "overwritten:*_member"))
    assert calls.pop("keep_bool") == {"flag": True, "kept": 7}
    for name in ("mask_member", "copy_member"):
        assert (calls.pop(name)["pair"] or {}).get("low") in (1, None)
    assert len(calls) == 5
    assert {name: args for name, args in calls.items() if args["changed"] not in (1, None) or args["kept"] != 7} == {}


def test_only_a_pointer_to_void_steps_by_bytes():
    source = "struct avoid { long a; } x; void f(struct avoid *p, void *v) {} int main() { f(&x, &x); }"
    Path("steps.c").write_text(source)
    run("gcc", "-g", "steps.c", "-o", "steps")
    assert len(events(trace("./steps", "steps:f if p + 1 == v + 8"), "call")) == 1


def test_a_cut_string_is_marked(build):
    lines = snag("trace", "take_string", "--", build("values/kinds.c", "-g", "-O2")).stdout
    assert f'"{"a" * 256}")' in lines
    assert f'"{"b" * 256}"...' in lines


@pytest.mark.parametrize("compiler, level", BUILDS)
def test_classes_and_references(build, compiler, level):
    compiler = {"gcc": "g++", "clang": "clang++"}[compiler]
    program = build("values/classes.cc", "-g", "-std=c++17", level, compiler=compiler)
    output = trace(program, "-r", "classes:take_*", "classes:make_*", "Derived::method")
    calls, results = arguments_by_function(output), results_by_function(output)
    assert calls["take_plain"] == {"value": {"x": 1, "y": 2}, "after": 42}
    assert calls["take_destroyed"] == {"value": {"x": 3}, "after": 42}
    assert calls["take_copied"] == {"value": {"x": 4}, "after": 42}
    assert calls["take_holder"] == {"value": {"held": {"x": 5}}, "after": 42}
    assert calls["take_empty"]["after"] == calls["take_library_string"]["after"] == 42
    assert calls["take_references"] == {"value": {"x": 6, "y": 7}, "number": 9, "after": 42}
    assert calls["take_enums"] == {"fill": "solid", "edge": "none", "after": 42}
    assert list(calls["take_pack<int, int>"].values()) == [42, 43]
    assert calls["Derived::method"] == {"this": {"Plain": {"x": 1, "y": 2}, "z": 3}, "after": 42}
    assert calls["make_destroyed"] == calls["make_plain"] == {"after": 42}
    assert (results["make_destroyed"], results["make_plain"]) == ({"x": 43}, {"x": 42, "y": 43})

    chosen = trace(
        program,
        "take_enums if fill == solid && edge == none && fill != shapes::Fill::none && limit == shapes::limit",
        "take_references if value.y == 7 && number == 9",
        "Derived::method if this->y == 2 && after == 42",
    )
    assert len(events(chosen, "call")) == 3


@pytest.mark.parametrize("level", ["0", "2"])
def test_rust(level):
    run("rustc", "-g", "-C", f"opt-level={level}", FIXTURES / "values" / "values.rs", "-o", "values")
    output = trace("./values", "-r", "values::take_*")
    shown = {"calls": arguments_by_function(output), "results": results_by_function(output)}
    expected = {
        "calls": {
            "values::take_integers": {"a": -1, "b": 65535, "c": -3, "d": 2**64 - 1, "e": True, "f": 6, "g": -7, "h": 8},
            "values::take_text": {"text": "hello", "colour": "Green", "after": 42},
            "values::take_structs": {
                "point": {"x": 1, "y": 2},
                "borrowed": {"x": 3, "y": 4},
                "large": {"numbers": [1, 2, 3, 4], "name": "big"},
                "after": 42,
            },
        },
        "results": {"values::take_integers": -10, "values::take_text": 5, "values::take_structs": True},
    }
    if int(run("rustc", "--version").stdout.split(".")[1]) < 65:
        expected["results"] = dict.fromkeys(expected["results"])
    differing = [scalar for scalar in signatures.scalars(expected, shown) if scalar[1] != scalar[2]]
    # What an optimising rustc describes varies with its version.
    assert all(value is None for _, _, value in differing) and len(differing) <= (0 if level == "0" else 3)
    probes = ['values::take_text if text == "hello"', 'values::take_text if text == "hell"']
    assert len(events(trace("./values", *probes), "call")) == 1


def test_go():
    run("go", "build", "-o", "values", FIXTURES / "values" / "values.go")
    output = trace("./values", "-r", 'main.takeValues if text == "hello" && where.y == 4')
    assert arguments_by_function(output) == {
        "main.takeValues": {"count": 41, "text": "hello", "where": {"x": 3, "y": 4}, "flag": True}
    }
    assert results_by_function(output) == {"main.takeValues": 42}


@pytest.mark.parametrize("flag", ["-g0", "-g1"])
def test_without_types_arguments_are_registers(build, flag):
    output = trace(build("values/kinds.c", flag, "-O1"), 'take_varargs if arg0 == "%d" && (int)arg1 == 1')
    arguments = arguments_by_function(output)["take_varargs"]
    assert list(arguments) == [f"arg{i}" for i in range(6)]
    assert (arguments["arg1"], arguments["arg2"]) == (1, 2)


@pytest.mark.parametrize("compiler, level", BUILDS)
def test_usdt_arguments(build, compiler, level):
    program = build("values/notes.c", level, compiler=compiler)
    calls = events(trace(program, "usdt:notes:numbers if arg0 < 0", 'usdt:notes:text if arg0 == "second"'), "call")
    assert len(calls) == 2
    assert calls[0]["args"] == {"arg0": -5, "arg1": 200, "arg2": -30, "arg3": -77, "arg4": -9}
