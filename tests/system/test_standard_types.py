"""Standard types of C++, Rust and Go, held against what programs print of themselves."""

import collections
import json
import os
import re
from pathlib import Path

import pytest
from harness import FIXTURES, SEED, events, executing, run, snag
from standard_types import Cxx, Go, Rust

pytestmark = pytest.mark.usefixtures("bpf")
FUNCTIONS = 30
GO = os.environ.get("SNAG_GO", "go").split()
LIBCXX = ["clang++", "-stdlib=libc++"]
# A generator, a command, and the share of the values that may be unknown.
BUILDS = {
    "g++ -O0": (Cxx, ["g++", "-O0"], 0),
    "g++ -O2": (Cxx, ["g++", "-O2"], 0.1),
    "libc++ -O0": (Cxx, [*LIBCXX, "-O0"], 0),
    "libc++ -O2": (Cxx, [*LIBCXX, "-O2"], 0.1),
    "rustc -O0": (Rust, ["rustc"], 0.25),
    "rustc -O": (Rust, ["rustc", "-O"], 0.4),
    **{f"{go} -N": (Go, [go, "build", "-gcflags=-N -l"], 0) for go in GO},
    **{go: (Go, [go, "build"], 0) for go in GO},
}
SOURCES = {Cxx: ["-std=c++20", "-g", "main.cc"], Rust: ["-g", "main.rs"], Go: ["main.go"]}


def compare(shown, told, tally):
    """Counts the leaves that are right, unknown and wrong."""
    if shown is None:
        tally["unknown"] += 1
    elif isinstance(told, list) and isinstance(shown, list) and len(shown) == len(told) > 0:
        for pair in zip(shown, told):
            compare(*pair, tally)
    elif isinstance(told, dict) and isinstance(shown, dict) and list(shown) == list(told):
        for name in told:
            compare(shown[name], told[name], tally)
    else:
        tally["right" if shown == told else "wrong"] += 1


@pytest.mark.parametrize("name", BUILDS)
def test_generated_programs(name):
    generator, command, unknown_share = BUILDS[name]
    Path(SOURCES[generator][-1]).write_text(generator(SEED).program(FUNCTIONS))
    run(*command, "-o", "main", *SOURCES[generator])
    probe = {Cxx: "main:f[0-9]*", Rust: "main:main::f[0-9]*", Go: "main:main.f[0-9]*"}[generator]
    printed = snag("trace", "-r", "--json", "-o", "out", probe, "--", "./main").stdout
    shown = {}
    for event in events(Path("out").read_text(), "return"):
        function = re.search(r"f\d+", event["function"])[0]
        shown.update({(function, name): value for name, value in event["args"].items()})
        for i, value in enumerate(event.get("results", [event["value"]])):
            shown[function, f"retval{i or ''}"] = value
    # Before 1.65, as in Debian 12, rustc does not say whether it has changed how a function returns its result.
    hides_results = generator is Rust and int(run("rustc", "-V").stdout.split(".")[1]) < 65
    tally = collections.Counter()
    for line in printed.splitlines():
        function, parameter, told = line.split(" ", 2)
        if parameter == "retval" and hides_results:
            assert shown[function, parameter] is None
            continue
        compare(shown[function, parameter], json.loads(told), tally)
        assert not tally["wrong"], (line, shown[function, parameter])
    print(name, dict(tally))
    assert tally["right"] > 2 * FUNCTIONS and tally["unknown"] <= unknown_share * tally.total()


def rows(*arguments):
    found = events(snag("trace", "--json", *arguments).stdout, "count")
    return {tuple(row["key"]) if "key" in row else row["function"]: row["count"] for row in found}


@pytest.fixture(params=[["g++"], LIBCXX], ids=["libstdc++", "libc++"])
def routes(request, build):
    return build("questions/routes.cc", "-std=c++20", "-g", "-O2", *request.param[1:], compiler=request.param[0])


def test_cxx_types_in_conditions_and_keys(routes):
    long_path = "/api/a-path-that-does-not-fit-into-the-string-itself"
    assert rows("--by", "path", "routes:route", "--", routes) == {("/",): 10, ("/api/x",): 10, (long_path,): 10}
    assert rows("--by", "len(ids),ids[1]", 'routes:route if path ~ "/api/*"', "--", routes) == {
        (1, None): 10, (2, 8): 10}
    assert rows("--by", "user->name,limit", 'routes:route if user && path == "/api/x"', "--", routes) == {
        ("ann", 5): 10}
    assert rows("--count", "routes:route if !limit", "--", routes) == {"route": 20}
    assert "use an element" in snag("trace", "--by", "ids", "routes:route", "--", routes, status=1).stderr


def test_raw_shows_the_members(build):
    routes = build("questions/routes.cc", "-std=c++20", "-g", "-O2", compiler="g++")
    assert "_M_string_length = 1" in snag("trace", "--raw", "routes:route", "--", routes).stdout


def test_cxx_types_in_the_debugger(routes):
    commands = executing("continue", "print path", "print ids", "print len(path)", "print *user", "print limit")
    shown = snag("debug", "--batch", "-b", 'route if path == "/api/x"', *commands, "--", routes).stdout
    assert re.findall(r"^\S+ = (.*)", shown, re.M) == ['"/api/x"', "{7}", "6", '{name = "ann"}', "5"]


@pytest.mark.parametrize("flags", [[], ["-O"]], ids=["debug", "optimised"])
def test_rust_types_in_conditions_and_keys(build, flags):
    program = build("questions/routes.rs", "-g", *flags)
    assert rows("--by", "path", "routes::route", "--", program) == {("/",): 10, ("/api/x",): 20}
    assert rows("--by", "file", "routes::serve", "--", program) == {("/index",): 1}
    assert rows("--by", "method,len(ids)", 'routes::route if path ~ "/api/*"', "--", program) == {
        ("Get", 1): 10, ("Put", 2): 10}
    assert rows("--by", "method.Put,ids[1]", "routes::route if method == Put", "--", program) == {("body", 8): 10}


@pytest.mark.parametrize("go", GO)
def test_go_types_in_conditions_and_keys(go):
    run(go, "build", "-o", "routes", FIXTURES / "questions/routes.go")
    assert rows("--by", "path,len(ids)", "main.route", "--", "./routes") == {("/", 0): 10, ("/api/x", 2): 20}
    assert rows("--by", "retval,retval1", "main.route", "--", "./routes") == {(0, "no ids"): 10, (8, "0x0"): 20}
    assert rows("--count", "main.route if retval1 != nil", "--", "./routes") == {"main.route": 10}
    assert rows("--by", "problem,problem == main.errNoIds", "main.note", "--", "./routes") == {
        ("0x0", 0): 1, ("", 0): 1, ("no ids", 0): 1, ("no ids", 1): 1}
    [span] = events(snag("trace", "--json", "--sum", "duration", "main.begin", "--until", "main.end", "--",
                         "./routes").stdout, "count")
    assert span["count"] == 30 and span["min"] >= 2_000_000
