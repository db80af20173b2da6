"""The filters and views of snag report, against figures that the tests work out from the samples."""

import json
import os
import re
from collections import Counter
from pathlib import Path

import pytest
from captures import report, total
from harness import events, folded, functions, line_with, run, snag
from recordings import Sample, functions_of, random_samples, write_recording

MS = 10**6
SLEEP = ["libc:nanosleep", "kernel:entry", "kernel:schedule"]


def table(*arguments):
    """The cells of each row."""
    return [re.split(r"  +", line.strip()) for line in report("top", *arguments).splitlines()[2:]]


def own_amounts(*arguments):
    return {row[5]: row[1] for row in table(*arguments) if row[1] != "0"}


def pprof_top(*options):
    snag("report", "-o", "out.pb.gz")
    return run("go", "tool", "pprof", "-top", *options, "out.pb.gz").stdout


def test_focus_and_ignore_choose_the_same_stacks_in_every_format():
    samples = random_samples(1)
    write_recording(samples)
    kept = [names for names in map(functions_of, samples) if {"lex", "emit"} & set(names) and "vfs_read" not in names]
    assert 0 < len(kept) < len(samples)
    options = ["--focus", "^le.$", "--focus", "emit", "--ignore", "fs_r"]
    assert [functions(sample)[::-1] for sample in events(report("json", *options), "sample")] == kept
    for name in (["out.data", "--format", "capture"], ["out.perf"], ["out.pb.gz"]):
        assert f"snag: {len(kept)} samples" in snag("report", *options, "-o", *name).stderr
    assert {
        total(*options),
        total("out.data"),
        run("perf", "script", "-i", "out.perf").stdout.count("cpu-clock"),
        report("script", *options).count("cpu-clock"),
        report("text", *options).count("sample of weight"),
        int(report("top", *options).split()[1]),
        int(re.search(r"all \((\d+) samples", report("svg", *options))[1]),
        int(re.search(r'"sampleCount":(\d+)', report("html", *options))[1]),
        int(re.search(r"of (\d+) total", run("go", "tool", "pprof", "-top", "-sample_index=0", "out.pb.gz").stdout)[1]),
        json.loads(report("speedscope", *options))["profiles"][0]["endValue"] // MS,
    } == {len(kept)}
    assert "vfs_read" in report("trace") and "vfs_read" not in report("trace", *options)


def test_a_return_is_kept_or_dropped_with_its_call(bpf, build):
    snag("trace", "-r", "--stack", "outer", "inner", "-w", "snag.data", "--", build("shares.c", "-O0", "-g"), 0)
    kept = events(report("json", "--ignore", "^inner$"))[:-1]
    assert [(event["event"], event["function"]) for event in kept] == [("call", "outer"), ("return", "outer")]


def paths_of(tree):
    """The weight of each path of a printed tree. A line continues the one above it unless it begins a branch."""
    weights, path, forks = Counter(), (), []
    for weight, indent, arrow, name in re.findall(r"^ *\S+% +(\d+)  ([│├└ ]*)([←→] )?(\S+)", tree, re.M):
        level = len(indent) // 2
        if not arrow:
            path, forks = (), []
        elif indent[-2:-1] in ("├", "└"):
            forks = forks[:level] if len(forks) >= level else [*forks, path]
            path = forks[-1]
        path += (name,)
        weights[path] += int(weight)
    return weights


def prefixes(stacks):
    return Counter(tuple(stack[:length]) for stack in stacks for length in range(1, len(stack) + 1))


@pytest.mark.parametrize("seed", [1, 2])
def test_trees_have_the_weight_of_every_path(seed):
    samples = random_samples(seed)
    write_recording(samples)
    stacks = [functions_of(sample) for sample in samples]
    upward = [stack[::-1] for stack in stacks]
    callers, callees = report("top", "--callers", "parse", "--min-percent", 0).split("\n\n")
    assert paths_of(callers) == prefixes(stack[stack.index("parse"):] for stack in upward if "parse" in stack)
    assert paths_of(callees) == prefixes(stack[stack.index("parse"):] for stack in stacks if "parse" in stack)
    assert paths_of(report("top", "--invert", "--min-percent", 0)) == prefixes(upward)
    pruned = report("top", "--invert")
    assert paths_of(pruned) == {path: count for path, count in prefixes(upward).items() if count >= len(stacks) / 100}
    assert "branches below 1% of this tree left out" in pruned
    inverted = folded(report("folded", "--invert"))
    assert sorted((stack[::-1], weight) for stack, weight in inverted) == sorted(folded(report("folded")))


def test_the_start_of_an_interpreter_takes_one_line_among_callers():
    start = ["_start", "cpython:main", "cpython:run", "python:serve"]
    write_recording([Sample([*start, "cpython:evaluate", "python:parse"])])
    lines = [line[16:].strip() for line in report("top", "--invert").splitlines()[2:]]
    assert lines == ["parse  (python3)", "← serve", "← 3 native frames, out to _start"]
    unfolded = paths_of(report("top", "--invert", "--all-frames"))
    assert ("parse", "evaluate", "serve", "run", "main", "_start") in unfolded


def test_a_function_is_found_without_its_parameters_or_by_any_of_its_names():
    write_recording([Sample(["main", "add(int, int)"], 3), Sample(["main", "memcpy|memmove"], 2), Sample(["adder"])])
    assert "callers of add: 3 of 6 samples" in report("top", "--callers", "add")
    assert "memmove: 2 of 6 samples" in report("top", "--annotate", "memmove")
    for view in ("--callers", "--annotate"):
        assert "did you mean add(int, int), adder?" in snag("report", view, "dd", status=1).stderr


def test_an_operator_with_a_bar_is_one_name():
    names = ["F::operator|(int)", "F::operator||(int)", "F::operator|=(int)", "G::operator||G::either", "G::operator||"]
    write_recording([Sample(["main", name], 1 << i) for i, name in enumerate(names)])
    expected = {"F::operator|": 1, "F::operator||": 2, "F::operator|=": 4, "G::operator|": 8, "G::either": 8,
                "G::operator||": 16}
    for name, weight in expected.items():
        assert f"callers of {name}: {weight} of 31 samples" in report("top", "--callers", name)


def test_files_with_one_name_stay_apart_and_show_as_much_of_their_paths_as_that_takes():
    shown = {"/srv/a/views.py": "srv/a/views.py", "/opt/a/views.py": "opt/a/views.py", "/srv/b/views.py": "b/views.py",
             "/srv/my-views.py": "my-views.py", "views.py": "views.py", "/x/lib/index.js": "x/lib/index.js",
             "/y/lib/index.js": "y/lib/index.js"}
    for number, source in enumerate(shown, 1):
        write_recording([Sample(["python:handle@1"], number)], path=str(number), source=source)
    rows = table(*range(1, len(shown) + 1))
    assert {int(row[1]): row[4] for row in rows} == dict(enumerate(shown.values(), 1))


def test_a_row_of_two_native_namesakes_names_neither_file():
    for source in ("a", "b"):
        write_recording([Sample(["work@1"])], path=source, source=f"/src/{source}/util.c")
    for captures, file in ((["a"], "/src/a/util.c"), (["a", "b"], "app")):
        exported = json.loads(snag("report", "--format", "speedscope", *captures).stdout)
        assert exported["shared"]["frames"] == [{"name": "work", "file": file}]


def test_managed_namesakes_are_told_apart_by_their_files():
    for number, source in enumerate(["/srv/app.py", "/lib/json/__init__.py", "/lib/re/__init__.py"], 1):
        write_recording([Sample(["python:parse@1"], number)], path=str(number), source=source)
    rows = table(1, 2, 3)
    assert [(row[1], row[4]) for row in rows] == [("3", "re/__init__.py"), ("2", "json/__init__.py"), ("1", "app.py")]


ANNOTATED = """\
# work: 10 of 20 samples (50.00%), 6 in itself

# app.c, which has been written to since the recording began
  SELF%   SELF   TOTAL%  TOTAL   LINE
                                    1  line 1
 50.00%      5   50.00%      5      2  line 2
                                    3  line 3
                                    4  line 4
                                  ...
                                    7  line 7
                                    8  line 8
 10.00%      1   50.00%      5      9  line 9
"""


@pytest.mark.parametrize("start, line_end, end", [("", "\n", "\n"), ("\ufeff", "\r\n", "")])
def test_annotation_puts_weights_beside_the_source(start, line_end, end):
    Path("app.c").write_bytes((start + line_end.join(f"line {n}" for n in range(1, 10)) + end).encode())
    stacks = {("work@2",): 5, ("work@9", "leaf@1"): 4, ("work@9", "work@9"): 1, ("idle@2",): 10}
    write_recording([Sample(stack, weight) for stack, weight in stacks.items()])
    assert report("top", "--annotate", "work") == ANNOTATED


def test_annotation_reads_nothing_but_source_files():
    write_recording([Sample(["work@1"])])
    os.mkfifo("app.c")
    assert "not a regular file" in report("top", "--annotate", "work")
    os.remove("app.c")
    Path("app.c").write_text("\x1b[2Jsecret\n")
    assert "\\x1b[2Jsecret" in report("top", "--annotate", "work")
    Path("app.c").chmod(0o600)
    assert ("secret" in report("top", "--annotate", "work")) == (os.geteuid() != 0)


def test_annotation_of_a_real_program(bpf, build):
    snag("record", "-e", "inner", "--", build("shares.c", "-O0", "-g"), 0)
    lines = Counter(sample["stack"][1]["line"] for sample in events(report("json"), "sample"))
    rows = re.findall(r"% +(\d+) +(\d+)  .*inner\(", report("top", "--annotate", "outer"))
    assert {int(line): int(count) for count, line in rows} == lines and sum(lines.values()) == 2
    assert min(lines) > line_with("outer(", "shares.c")


def test_waits_are_times_under_the_function_that_waited():
    waits = [
        Sample(["main", "poll_queue", *SLEEP], 1500 * MS, 2000 * MS),
        Sample(["main", "python:retry", "cpython:time_sleep", *SLEEP], 20 * MS, 2020 * MS),
        Sample(["libc:clone", *SLEEP], 999, 2021 * MS),
        Sample(["kernel:kthread", "kernel:schedule"], 1234, 2022 * MS),
    ]
    write_recording(waits, "OffCpu")
    assert report("top").startswith("# 1.52 s off CPU\n")
    assert own_amounts() == {"poll_queue": "1.50 s", "retry": "20.0 ms", "nanosleep": "999 ns", "schedule": "1.23 us"}
    assert own_amounts("--all-frames") == {"schedule": "1.52 s"}
    assert "poll_queue (1.50 s off CPU, 98.68%)" in report("svg") and "sample of weight 20.0 ms" in report("text")
    assert "_[k]" in report("folded") and "_[k]" not in report("folded", "--no-kernel")
    assert total("--no-kernel") == total() == sum(wait.weight for wait in waits)
    assert report("top", "--no-kernel").startswith("# 1.52 s off CPU, of which 1.23 us without a frame\n")
    assert own_amounts("--from", 1, "--to", 2.005) == {"poll_queue": "1.00 s", "retry": "5.00 ms"}
    assert re.search(r"Type: off_cpu\n(.|\n)* 1500ms .* poll_queue", pprof_top())


def test_the_heap_is_bytes_under_the_function_that_allocated():
    blocks = [
        Sample(["main", "load", "libc:strdup", "libc:malloc"], 3 << 20),
        Sample(["main", "grow", "je_malloc", "inlined:fast_path"], 1536),
        Sample(["main", "remember", "libc:malloc"], 48),
    ]
    write_recording(blocks, "Heap")
    assert report("top").startswith("# 3.00 MiB in use\n")
    assert own_amounts() == {"load": "3.00 MiB", "grow": "1.50 KiB", "remember": "48 B"}
    assert "remember (48 B in use" in report("svg", "--ignore", "load") and "weight 1.50 KiB" in report("text")
    in_use = sum(block.weight for block in blocks)
    assert total() == in_use
    snag("report", "-o", "perf.data")
    for script in (run("perf", "script").stdout, report("script")):
        assert [int(size) for size in re.findall(r"(\d+) +heap", script)] == [block.weight for block in blocks]
    (shown,) = json.loads(report("speedscope"))["profiles"]
    assert (shown["unit"], shown["endValue"]) == ("bytes", in_use)
    assert re.search(rf"Type: inuse_space\n(.|\n)*of {in_use}B total", pprof_top("-inuse_space", "-unit=B"))


@pytest.mark.parametrize(
    "arguments, message",
    [
        (["--focus", "("], "regular expression"),
        (["--ignore", ""], "is empty"),
        (["--callers", "main", "--invert"], "choose one"),
        (["--callers", "main", "-o", "out.svg"], "prints text"),
        (["--invert", "--format", "json"], "cannot be inverted"),
        (["--invert", "--min-percent", "nan"], "from 0 to 100"),
        (["--min-percent", "5"], "for the trees"),
    ],
)
def test_a_view_that_makes_no_sense_is_refused(arguments, message):
    write_recording([Sample(["main"])])
    assert message in snag("report", *arguments, status=2).stderr
    assert os.listdir() == ["snag.data"]
