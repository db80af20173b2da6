"""A running program whose function and thread have names made to break out of an output."""

import json
import os
import xml.etree.ElementTree as xml

import pytest
from captures import report
from harness import events, folded, functions, run, snag

FUNCTION = os.fsdecode(b"evil;<script>\"'\n\x1b[2J\xff")
THREAD = os.fsdecode(b";<script>\"\n\x1b[J\xff")


def as_json(name):
    return name.replace("\udcff", "\ufffd")


def as_text(name):
    return name.replace("\n", "\\n").replace("\x1b", "\\x1b").replace("\udcff", "\\xff")


def plain(text):
    """Checks that the text is printable. It is valid UTF-8 already, or decoding it would have failed."""
    assert text.replace("\n", "").replace("\t", "").isprintable()
    return text


@pytest.fixture
def evil(bpf, puppet_program):
    """The puppet, with new names for `work` and its caller. The kernel names a thread after its file."""
    run("objcopy", "--redefine-sym", f"work={FUNCTION}", "--redefine-sym", f"obey=by {FUNCTION}", puppet_program, "app")
    os.symlink("app", THREAD)
    return f"./{THREAD}"


def test_traces(evil):
    def trace(*options):
        result = snag("trace", *options, "app:evil*", "--", evil, input="call 1\n")
        plain(result.stderr)
        return plain(result.stdout)

    for options in (["-r", "--stack"], ["--count"], ["--hist"]):
        assert as_text(FUNCTION) in trace(*options)
    [call] = events(trace("--json"), "call")
    assert (call["function"], call["comm"]) == (as_json(FUNCTION), as_json(THREAD))


def test_profiles(evil):
    snag("record", "-e", "app:evil*", "--", evil, input="call 3\n")
    for name in ("top", "script", "text"):
        assert as_text(FUNCTION) in plain(report(name)), name
    [(frames, weight)] = folded(plain(report("folded")))
    assert (frames[0], frames[-1], weight) == (*(as_text(name).replace(";", ":") for name in (THREAD, FUNCTION)), 3)
    svg = xml.fromstring(plain(report("svg")).encode())
    assert len(svg.findall(".//{*}script")) == 1
    assert {as_text(FUNCTION), as_text(THREAD)} <= {group.get("data-name") for group in svg.iterfind(".//{*}g")}
    assert as_json(FUNCTION) in [event["name"] for event in json.loads(plain(report("trace")))["traceEvents"]]
    assert functions(events(plain(report("json")), "sample")[0])[0] == as_json(FUNCTION)
    snag("report", "-o", "perf.data")
    snag("report", "-o", "cpu.pb.gz")
    assert as_text(FUNCTION) in plain(run("perf", "script").stdout)
    assert "evil;" in plain(run("go", "tool", "pprof", "-raw", "cpu.pb.gz").stdout)


def test_stacks_and_stops(evil, puppet, attach):
    target = puppet(evil)
    text = plain(snag("stack", "-p", target.pid).stdout)
    assert as_text(THREAD) in text and as_text(FUNCTION) in text
    commands = ["-x", "continue", "-x", "bt", "-x", "info threads", "-x", "info contexts"]
    debugger = attach("debug", "--batch", "-b", "app:evil*", *commands, "-p", target.pid)
    target.order("call", 1)
    text = plain(debugger.finish().stdout)
    assert as_text(THREAD) in text and as_text(FUNCTION) in text
