"""Wherever a function's name is kept, and whatever the compiler and linker made of it, each call counts once."""

import os
import shutil
from collections import Counter

import pytest
from harness import FIXTURES, counts, events, folded, functions, line_with, run, snag

pytestmark = pytest.mark.usefixtures("bpf")
SOURCES = FIXTURES / "symbols"
LIBRARY = ("-O2", "-shared", "-fPIC")


def count(probes, *command, options=()):
    result = snag("trace", "--count", "--json", *options, *probes.split(), "--", *command)
    assert "attached late" not in result.stderr
    return counts(result.stdout)


def calls(probe, *command, options=()):
    return events(snag("trace", "--json", *options, probe, "--", *command).stdout, "call")


def first_stack(probe, *command):
    """The stack of one call in a thousand."""
    return calls(probe, *command, options=("--stack", "--every", "1000"))[0]


def symbols(path):
    return [line.split()[-1] for line in run("nm", path).stdout.splitlines()]


def line_of(source, mark):
    return line_with(mark, SOURCES / source)


@pytest.fixture
def caller_of(build):
    return lambda library: build("symbols/caller.c", "-O1", library, f"-Wl,-rpath,{library.parent}")


@pytest.fixture
def shapes(build):
    """A copy that a test may change."""
    return os.path.abspath(shutil.copy(build("symbols/shapes.c", "-O2", "-g"), "shapes"))


def test_library_linked_at_an_address(build, caller_of):
    library = build("symbols/work.c", *LIBRARY, "-Wl,-Ttext-segment=0x10000000", name="libwork.so")
    assert count("libwork:work", caller_of(library)) == {"work": 1000}
    assert functions(first_stack("libwork:work", caller_of(library)))[:2] == ["work", "main"]


@pytest.mark.parametrize("position", ["-pie", "-no-pie"])
@pytest.mark.parametrize("linker", ["bfd", "gold", "lld"])
def test_every_linker_gives_the_same_names(build, linker, position):
    program = build("symbols/shapes.c", "-O2", f"-fuse-ld={linker}", position)
    stacks = Counter(tuple(functions(call)[:3]) for call in calls("leaf", program, options=["--stack"]))
    assert stacks == {("leaf", "hidden", "main"): 1000}


def test_two_runs_of_one_pie_have_equal_stacks(shapes):
    snag("record", "-f", "-e", f"{shapes}:leaf", "-o", "out.folded", "--", "sh", "-c", f"{shapes}; {shapes}; :")
    with open("out.folded") as text:
        [(stack, weight)] = folded(text.read())
    assert stack[-5:] == ["main", "hidden", "outer_inline_[i]", "inner_inline_[i]", "leaf"]
    assert weight == 2000


@pytest.mark.parametrize("flags", [("-g",), ("-s",)], ids=["with_dwarf", "stripped"])
def test_ifunc_means_its_implementation(build, caller_of, flags):
    library = build("symbols/work.c", *LIBRARY, *flags, "-DINDIRECT", name="libwork.so")
    hits = calls("libwork:work", caller_of(library))
    assert Counter((hit["function"], next(iter(hit["args"].values()))) for hit in hits) == {("work", 42): 1000}


@pytest.mark.parametrize("flags", [(), ("-flto", "-flto-partition=max")], ids=["plain", "lto"])
def test_versions_namesakes_and_aliases(build, caller_of, flags):
    second = build("symbols/namesakes.c", "-O2", "-fPIC", "-c", "-DSECOND", *flags, name="second.o")
    script = f"-Wl,--version-script={SOURCES}/namesakes.map"
    library = build("symbols/namesakes.c", *LIBRARY, *flags, second, script, name="libwork.so")
    assert not flags or "twin.lto_priv.0" in symbols(library)
    program = caller_of(library)
    assert count("libwork:versioned libwork:twin", program) == {"versioned": 2000, "twin": 2000}
    for probe in ("libwork:alias_one", "libwork:alias_two", "libwork:alias_*"):
        assert list(count(probe, program).values()) == [2000]


def test_clones_count_once_and_parts_not_at_all(build):
    program = build("symbols/clones.c", "-O2", "-g")
    made = {"has_cold.cold", "has_part.part.0", "has_isra.isra.0", "has_constprop.constprop.0"}
    assert made <= set(symbols(program))
    assert count("clones:has_*", program) == {name.split(".")[0]: 1000 for name in made}


@pytest.mark.parametrize("function", ["has_isra", "has_constprop"])
def test_clones_show_no_false_arguments(build, function):
    with_dwarf = calls(function, build("symbols/clones.c", "-O2", "-g"))
    assert [hit["args"]["value"] for hit in with_dwarf] == [42] * 1000
    assert {hit["args"].get("constant") for hit in with_dwarf} <= {7, None}
    without = calls(function, build("symbols/clones.c", "-O2"))
    assert len(without) == 1000
    assert {value for hit in without for value in hit["args"].values()} <= {None}


@pytest.mark.parametrize("compiler", ["gcc", "clang"])
def test_inlined_calls_count_too(build, compiler):
    program = build("symbols/partly_inlined.c", "-O2", "-g", "-fno-unroll-loops", compiler=compiler)
    assert count("both only_inlined", program) == {"both": 1000, "only_inlined": 1000}
    assert count("both", program, options=["--no-inlines"]) == {"both": 500}


def test_a_count_of_zero_without_debug_information_blames_inlining(build):
    result = snag("trace", "--count", "--json", "only_inlined", "--", build("symbols/partly_inlined.c", "-O2"))
    assert counts(result.stdout).get("only_inlined", 0) == 0
    assert "inlin" in result.stderr.replace("only_inlined", "").replace("partly_inlined", "")


def split(program):
    run("objcopy", "--only-keep-debug", program, "split")
    run("strip", program)


def test_symbols_only_in_a_debuglink_file(shapes):
    split(shapes)
    run("objcopy", "--add-gnu-debuglink=split", shapes)
    assert count("hidden inner_inline", shapes) == {"hidden": 1000, "inner_inline": 1000}
    assert functions(first_stack("leaf", shapes))[:5] == ["leaf", "inner_inline", "outer_inline", "hidden", "main"]


def test_symbols_only_in_minidebuginfo(shapes):
    split(shapes)
    run("objcopy", "-S", "--keep-symbol=hidden", "--keep-symbol=main", "split", "mini")
    run("xz", "mini")
    run("objcopy", "--add-section", ".gnu_debugdata=mini.xz", shapes)
    assert count("hidden", shapes) == {"hidden": 1000}
    assert functions(first_stack("hidden", shapes))[:2] == ["hidden", "main"]


def hits_of_running(attach, target, probe, after_attach=lambda: None):
    tracer = attach("trace", "--json", "--stack", "-o", "hits.json", probe, "-p", target.pid)
    after_attach()
    target.send()
    target.finish()
    tracer.finish()
    with open("hits.json") as text:
        return events(text.read(), "call")


def test_symbols_only_in_a_build_id_file_of_the_targets_root(build, start_ready, attach):
    build_id = "5eed" * 10
    os.makedirs("root/usr/lib/debug/.build-id/5e")
    shutil.copy(build("symbols/shapes.c", "-O2", "-g", "-static", f"-Wl,--build-id=0x{build_id}"), "root/shapes")
    split("root/shapes")
    os.rename("split", f"root/usr/lib/debug/.build-id/5e/{build_id[2:]}.debug")
    target = start_ready("unshare", "--root=root", "/shapes", "wait")
    hits = hits_of_running(attach, target, "hidden")
    assert Counter(tuple(functions(hit)[:2]) for hit in hits) == {("hidden", "main"): 1000}


@pytest.mark.parametrize("is_replaced", [False, True], ids=["deleted", "replaced"])
def test_a_binary_that_is_gone_keeps_its_names(build, shapes, start_ready, attach, is_replaced):
    target = start_ready(shapes, "wait")
    os.unlink(shapes)
    if is_replaced:
        shutil.copy(build("symbols/clones.c", "-O2", "-g"), shapes)
    hits = hits_of_running(attach, target, "shapes:hidden")
    assert Counter((hit["module"], *functions(hit)[:2]) for hit in hits) == {("shapes", "hidden", "main"): 1000}


def test_a_debug_file_truncated_while_snag_reads_it(shapes, start_ready, attach):
    split(shapes)
    run("objcopy", "--add-gnu-debuglink=split", shapes)
    hits = hits_of_running(attach, start_ready(shapes, "wait"), "leaf", lambda: os.truncate("split", 0))
    assert len(hits) == 1000
    assert {"leaf", "hidden", "main"} <= set(functions(hits[0]))


def test_a_library_truncated_while_snag_reads_it(build, start_ready, attach):
    """Only its DWARF is cut off, which the target does not miss."""
    library = os.path.abspath(shutil.copy(build("symbols/work.c", *LIBRARY, "-g3", name="libwork.so"), "."))
    run("gcc", SOURCES / "caller.c", library, "-o", "caller")
    sections = [line.split() for line in run("objdump", "-h", library).stdout.splitlines()]
    dwarf_offset = min(int(words[5], 16) for words in sections if words[1:] and words[1].startswith(".debug_"))
    target = start_ready("./caller", "wait")
    hits = hits_of_running(attach, target, "libwork:work", lambda: os.truncate(library, dwarf_offset))
    assert Counter(tuple(functions(hit)[:2]) for hit in hits) == {("work", "main"): 1000}


def test_a_short_name_means_the_version_that_is_mapped(start_ready, attach):
    for name in ("libx.so.1", "libx.so.2"):
        run("gcc", *LIBRARY, f"-Wl,-soname,{name}", SOURCES / "work.c", "-o", name)
    run("gcc", SOURCES / "caller.c", "./libx.so.2", "-Wl,-rpath,$ORIGIN", "-o", "caller")
    assert Counter(hit["module"] for hit in calls("libx:work", "./caller")) == {"libx.so.2": 1000}
    hits = hits_of_running(attach, start_ready("./caller", "wait"), "libx:work")
    assert Counter(hit["module"] for hit in hits) == {"libx.so.2": 1000}


@pytest.mark.parametrize("compiler", ["gcc", "clang"])
def test_stacks_have_files_lines_and_inlined_frames(build, compiler):
    stack = first_stack("leaf", build("symbols/shapes.c", "-O2", "-g", compiler=compiler))["stack"]
    assert [(frame["function"], frame["line"]) for frame in stack[1:5]] == [
        ("inner_inline", line_of("shapes.c", "in inner_inline")),
        ("outer_inline", line_of("shapes.c", "inner_inline(value + 1)")),
        ("hidden", line_of("shapes.c", "in hidden")),
        ("main", line_of("shapes.c", "in main")),
    ]
    assert {frame["file"] for frame in stack[:5]} == {str(SOURCES / "shapes.c")}


def test_a_function_that_begins_with_an_inlined_one_is_itself_the_innermost_frame(shapes):
    assert functions(first_stack("hidden", shapes))[:2] == ["hidden", "main"]
    assert functions(first_stack("outer_inline", shapes))[:2] == ["outer_inline", "hidden"]
    for name in ("hidden", "outer_inline"):
        output = snag("debug", "--batch", "--json", "-b", name, "-x", "continue", "--", shapes).stdout
        [stop] = events(output, "stop")
        assert (stop["function"], functions(stop)[0], stop["args"]) == (name, name, {"value": 0})


@pytest.mark.parametrize("flags", [("-O0",), ("-O2",)], ids=["O0", "O2"])
@pytest.mark.parametrize("compiler", ["gcc", "clang"])
def test_a_line_counts_once_each_time_it_runs(build, compiler, flags):
    program = build("symbols/shapes.c", *flags, "-g", compiler=compiler)
    for mark, expected in [("in ab", 2000), ("in inner_inline", 1000), ("in hidden", 1000)]:
        assert sum(count(f"shapes.c:{line_of('shapes.c', mark)}", program).values()) == expected, mark


@pytest.mark.parametrize("compiler", ["g++", "clang++"])
def test_cpp_names(build, compiler):
    program = build("symbols/scopes.cc", "-O2", "-g", compiler=compiler)
    expected = {"ns::Parser::next": 2000, "ns::Parser::next(int)": 1000, "ns::store": 2000, "ns::store<long>": 1000,
                "ns::Parser::peek": 1000, "ns::local": 1000}
    assert {probe: sum(count(probe, program).values()) for probe in expected} == expected
    assert functions(first_stack("ns::Parser::next(int)", program))[1:5] == [
        "ns::Parser::peek", "ns::local", "(anonymous namespace)::Hidden::run", "main"]


@pytest.mark.parametrize("flags", [(), ("-Csymbol-mangling-version=v0",)], ids=["default", "v0"])
def test_rust_names(flags):
    run("rustc", "-O", "-g", *flags, SOURCES / "scopes.rs", "-o", "scopes")
    names = ["scopes::parser::Parser::next", "scopes::parser::advance"]
    assert count(" ".join(names), "./scopes") == dict.fromkeys(names, 1000)
    assert functions(first_stack(names[0], "./scopes"))[:3] == [*names, "scopes::main"]


def test_go_names():
    run("go", "build", "-o", "scopes", SOURCES / "scopes.go")
    run("strip", "scopes", "-o", "stripped")
    names = ["main.(*Parser).Next", "main.advance"]
    assert count(" ".join(names), "./scopes") == dict.fromkeys(names, 1000)
    assert functions(first_stack(names[0], "./scopes"))[:4] == [*names, "main.main", "runtime.main"]
    assert count(names[0], "./stripped") == {names[0]: 1000}
    assert functions(first_stack(names[0], "./stripped"))[:3] == [names[0], "main.main", "runtime.main"]
