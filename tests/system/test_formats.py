"""Every output format, judged by the tools that read it."""

import json
import os
import pty
import re
import subprocess
import xml.etree.ElementTree as xml
from collections import Counter
from pathlib import Path

import pytest
from captures import encode, profile, report, total
from harness import FIXTURES, SNAG, TIMEOUT, events, folded, run, snag
from terminal import read_to_the_end

FLAMEGRAPH = "/usr/share/perl5/Devel/NYTProf/flamegraph.pl"
SVG = "{http://www.w3.org/2000/svg}"
HOSTILE = ['<script>alert("x")</script>', "]]>&amp;'", "a;b\nc 12", "\x1b]0;x\x07\u202e\uffff"]
HOSTILE += ["../../up", "$(id) %s %n"]


def top(*arguments):
    """The self and the total samples of each function."""
    own, whole = Counter(), Counter()
    for line in report("top", *arguments).splitlines()[2:]:
        _, self_count, _, total_count, _, name = line.split(None, 5)
        own[name] += int(self_count)
        whole[name] += int(total_count)
    return +own, whole


def count_stacks(stacks):
    """The same, of stacks that run innermost first."""
    return Counter(stack[0] for stack in stacks), Counter(name for stack in stacks for name in set(stack))


def script_stacks(text):
    blocks = [block.splitlines()[1:] for block in text.strip("\n").split("\n\n")]
    return [[re.fullmatch(r"\s*[0-9a-f]+ (.*?)(\+0x[0-9a-f]+)? \([^()]*\)", line)[1] for line in b] for b in blocks]


def perf_self(path):
    result = run("perf", "report", "-i", path, "--stdio", "--no-children", "-g", "none", "-F", "sample,sym")
    assert result.stderr == ""
    own = Counter()
    for count, name in re.findall(r"^ *(\d+) +\[[.k]\] (.*?) *$", result.stdout, re.M):
        own[name] += int(count)
    return own


def pprof(*arguments):
    return run("go", "tool", "pprof", "-sample_index=samples", "-nodefraction=0", *arguments).stdout


def pprof_top(path):
    rows = re.findall(r"^ *(\d+) +\S+% +\S+% +(\d+) +\S+% +(.*)$", pprof("-top", path), re.M)
    return +Counter({name: int(own) for own, _, name in rows}), Counter({name: int(whole) for _, whole, name in rows})


def widths(svg_text):
    """The samples under each name's frames, from the tooltips."""
    sums = Counter()
    for title in xml.fromstring(svg_text.encode()).iter(SVG + "title"):
        name, count = re.match(r"(.*) \(([\d,]+) samples", title.text).groups()
        sums[re.sub(r"_\[[kji]\]$", "", name)] += int(count.replace(",", ""))
    return sums


@pytest.fixture
def native(bpf, build):
    snag("record", "--", build("shares.c", "-O2", "-g"), 0.3)
    return {"spin", "inner", "outer", "main", "copy_zeros", "do_syscall_64"}


@pytest.fixture
def jitted(bpf):
    run("clang-14", "-O1", "-fno-inline", "-S", "-emit-llvm", FIXTURES / "jit_shares.c", "-o", "work.ll")
    snag("record", "--", "lli-14", "--jit-kind=orc", "work.ll")
    assert "jit_leaf_[j]" in report("folded")
    return {"jit_leaf", "jit_middle"}


@pytest.mark.parametrize("workload", ["native", "jitted"])
def test_every_tool_agrees_on_each_function(workload, request):
    expected = request.getfixturevalue(workload)
    stacks = [[frame["function"] for frame in sample["stack"]] for sample in events(report("json"), "sample")]
    own, whole = count_stacks(stacks)
    assert expected <= set(whole)
    shown_own, shown_whole = top()
    # The table has a row for each module's function of a name, and one stack can pass through both.
    assert shown_own == own and set(shown_whole) == set(whole)
    assert all(shown_whole[name] == whole[name] for name in expected)

    for name in ("perf.data", "out.pb.gz", "out.folded", "out.svg"):
        snag("report", "-o", name)
    assert perf_self("perf.data") == own
    assert script_stacks(run("perf", "script", "--max-stack", 4096).stdout) == stacks
    assert script_stacks(report("script")) == stacks
    assert pprof_top("out.pb.gz") == (own, whole)
    theirs = widths(run("perl", FLAMEGRAPH, "--minwidth", 0, "out.folded").stdout)
    ours = widths(Path("out.svg").read_text())
    assert all(theirs[name] == ours[name] == whole[name] for name in expected)
    assert theirs["all"] == ours["all"] == len(stacks)


def test_perf_finds_the_names_of_a_target_that_lives_on_in_a_container(puppet, puppet_program, attach, tmp_path):
    hide_folder = f"mount -t tmpfs none {tmp_path} && exec {puppet_program}"
    target = puppet("unshare", "--mount", "sh", "-c", hide_folder)
    recorder = attach("record", "-e", "work", "-o", "perf.data", "-p", target.pid)
    target.order("call", 10)
    recorder.interrupt()
    assert perf_self("perf.data") == {"work": 10}


def test_threads_are_labelled_filtered_and_split(native):
    samples = events(report("json"), "sample")
    copier = [sample for sample in samples if sample["comm"] == "copier"]
    assert 0 < len(copier) < len(samples)
    assert total("--comm", "cop*") == len(copier)
    assert total("--tid", copier[0]["tid"]) == sum(sample["tid"] == copier[0]["tid"] for sample in samples)
    assert total("--pid", copier[0]["pid"]) == total("--from", 0, "--to", 0.1) + total("--from", 0.1) == len(samples)
    root = "copier-{pid}/{tid}".format(**copier[0])
    assert sum(weight for stack, weight in folded(report("folded", "--by-thread")) if stack[0] == root) == len(copier)
    assert f"# {root}: {len(copier)} samples\n" in report("top", "--by-thread")
    snag("report", "-o", "out.pb.gz")
    assert f"accounting for {len(copier)}, " in pprof("-top", "-tagfocus=thread=copier", "out.pb.gz")


def nested(slices):
    """The path of names down to each slice. Fails if two of a thread overlap."""
    paths, open_slices = [], []
    for tid, start, negative_end, _, name in sorted(
        (s["tid"], round(s["ts"] * 1000), -round(s["ts"] * 1000) - round(s["dur"] * 1000), -number, s["name"])
        for number, s in enumerate(slices)
    ):
        while open_slices and (open_slices[-1][0] != tid or open_slices[-1][1] <= start):
            open_slices.pop()
        assert not open_slices or -negative_end <= open_slices[-1][1]
        open_slices.append((tid, -negative_end, name))
        paths.append(tuple(name for _, _, name in open_slices))
    return paths


def slices_of(text):
    return [event for event in json.loads(text)["traceEvents"] if event["ph"] == "X"]


def test_calls_are_nested_slices(bpf, build):
    snag("trace", "-r", "outer", "inner", "-w", "snag.data", "--", build("shares.c", "-O0", "-g"), 0)
    slices = slices_of(report("trace"))
    assert nested(slices) == [("outer",), ("outer", "inner"), ("outer", "inner")]
    assert slices[0]["args"] == {"args": {"turns": 200000}, "how": "returned", "value": 200001}
    assert top()[0] == {"inner": 2, "outer": 1}


def test_samples_are_nested_slices(native):
    assert any(path[-4:] == ("main", "outer", "inner", "spin") for path in nested(slices_of(report("trace"))))


def test_hostile_names_stay_text():
    encode("snag.data", profile({("main", name): count for count, name in enumerate(HOSTILE, 1)}, comm="# \x1b[2J\n"))
    counts = list(range(1, len(HOSTILE) + 1))
    for name in ("top", "folded", "svg", "script", "trace", "json", "text", "speedscope"):
        assert all(character.isprintable() for character in report(name).replace("\n", "").replace("\t", "")), name
    assert {sample["stack"][0]["function"] for sample in events(report("json"), "sample")} == set(HOSTILE)
    assert {event["name"] for event in slices_of(report("trace"))} == {"main", *HOSTILE}
    assert len(list(xml.fromstring(report("svg").encode()).iter(SVG + "script"))) == 1
    assert widths(report("svg"))[HOSTILE[0]] == 1
    assert sorted((len(stack), weight) for stack, weight in folded(report("folded"))) == [(3, n) for n in counts]
    assert widths(run("perl", FLAMEGRAPH, input=report("folded")).stdout)["all"] == sum(counts)
    snag("report", "-o", "out.perf")
    snag("report", "-o", "out.pb.gz")
    assert sorted(perf_self("out.perf").values()) == sorted(pprof_top("out.pb.gz")[0].values()) == counts
    assert sorted(os.listdir()) == ["out.pb.gz", "out.perf", "out.perf.snag-symbols", "snag.data"]


def test_an_empty_profile_is_valid_in_every_format():
    encode("snag.data", profile({}))
    assert report("folded") == report("script") == ""
    assert top() == ({}, {}) and slices_of(report("trace")) == [] and widths(report("svg")) == {"all": 0}
    snag("report", "-o", "perf.data")
    snag("report", "-o", "out.pb.gz")
    assert run("perf", "script").stdout == "" and "of 0 total" in pprof("-top", "out.pb.gz")


def test_a_comparison_tells_namesakes_apart():
    records = profile({("main", "emit"): 1, ("main", "parse"): 2})
    emit, _, parse = records[1]["definitions"]["frames"]
    emit.update(function=parse["function"], kind="Jit")
    encode("both", records)
    rows = report("top", "--diff", "both", "both").splitlines()[2:]
    assert sorted(row.split("%")[-1].strip() for row in rows) == ["main", "parse (jit)", "parse (native)"]


def test_a_comparison():
    encode("old", profile({("main", "parse"): 10, ("main", "emit"): 10}, comm="v1"))
    encode("new", profile({("main", "parse"): 30, ("main", "emit"): 10}, comm="v2", period_ns=500000))
    assert re.search(r"\+25.00 +50.00% +75.00% .* parse", report("top", "--diff", "old", "new"))
    assert report("folded", "--diff", "old", "new") == "main;emit 10 10\nmain;parse 10 30\n"
    frames = xml.fromstring(report("svg", "--diff", "old", "new").encode()).iterfind(f".//{SVG}g[@data-name]")
    fills = {frame.get("data-name"): frame.find(SVG + "rect").get("fill") for frame in frames}
    assert (fills["parse"], fills["emit"], fills["main"]) == ("hsl(0,90%,62%)", "hsl(220,90%,62%)", "hsl(0,0%,88%)")
    assert "one by one" in snag("report", "old", "new", status=2).stderr
    assert "top, folded or svg" in snag("report", "--diff", "old", "new", "--format", "json", status=2).stderr


def on_terminal(*arguments, **environment):
    ours, theirs = pty.openpty()
    environment = {"TERM": "xterm", **environment}
    subprocess.run([SNAG, *arguments], stdout=theirs, stderr=theirs, env=environment, timeout=TIMEOUT)
    os.close(theirs)
    return read_to_the_end(ours).decode()


def test_a_terminal_gets_colour_and_nothing_binary():
    encode("snag.data", profile({("main",): 1}))
    assert "\x1b[36mmain" in on_terminal("report")
    assert "\x1b" not in on_terminal("report", NO_COLOR="1") + report("top")
    for name in ("pprof", "capture", "perf"):
        assert re.fullmatch(r"snag: this format .* with -o\r\n", on_terminal("report", "--format", name))
