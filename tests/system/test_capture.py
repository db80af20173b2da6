"""The capture file: its format, its safety, and what is left of it when things go wrong."""

import glob
import os
import re
import shutil
import signal
import socket
import subprocess
from pathlib import Path

import pytest
from captures import SCHEMA, decode, encode, profile, report, split, total
from harness import FIXTURES, NOBODY, ROOT, SNAG, TIMEOUT, events, run, snag, wait_until
from puppets import paused

COMPAT = FIXTURES / "compat"
as_root = pytest.mark.skipif(os.geteuid() != 0, reason="needs root")


@pytest.fixture
def shares(bpf, build):
    return build("shares.c", "-O2", "-g")


@pytest.fixture
def small():
    encode("small", profile({("main", "f"): 3}))
    return "small"


def samples_in(errors):
    return int(re.search(r"(\d+) samples, \d+ lost", errors)[1])


def test_flatc_decodes_every_record(shares):
    result = snag("record", "--", shares, 0.3, os.fsdecode(b"bad\xff\x1b"))
    records = decode("snag.data")
    assert (records[0]["version"], records[0]["body_type"], records[-1]["body_type"]) == (1, "Start", "Summary")
    count = sum(len(record["body"]["samples"]) for record in records if record["body_type"] == "Samples")
    assert count == records[-1]["body"]["events"] == samples_in(result.stderr) == total() > 0
    assert "outer" in [name for record in records for name in record.get("definitions", {}).get("strings", [])]
    assert "bad\\xff\\x1b-" in report("folded", "--by-thread")
    assert os.stat("snag.data").st_mode & 0o777 == 0o600


def test_a_busy_trace_is_small_and_flatc_finds_its_values(puppet, attach):
    target, calls = puppet(), 100_000
    trace = attach("trace", "--print", "arg0", "--buffer", "64M", "-w", "calls.data", "work", "-p", target.pid)
    target.order("call", calls)
    trace.interrupt()
    assert [call["args"]["arg0"] for call in events(report("json", "calls.data"), "call")] == list(range(calls))
    numbers = []
    for record in decode("calls.data"):
        if record["body_type"] == "Call":
            numbers.append(record["body"]["arguments"][0].get("bits", 0))
        elif record["body_type"] == "Calls":
            assert record["version"] == 2 and len(record["body"]["rows"]) == len(record["body"]["numbers"])
            numbers += record["body"]["numbers"]
    assert numbers == list(range(calls)) and os.path.getsize("calls.data") < 100 * calls


def batch_of_calls(**changes):
    """Two calls and a return, laid out as the schema says."""
    members = [{"kind": "String", "name": "s", "text": [0]}, {"kind": "Signed", "name": "n"}]
    form = {"module": 1, "function": 2, "call_id": 1}
    call = form | {"arguments": [{"kind": "Struct", "name": "p", "members": members}]}
    end = form | {"is_return": True, "duration_ns": 1, "result": {"kind": "Signed"}}
    body = {
        "forms": [call, end],
        "rows": [{"delay_ns": 5 * i, "thread": 1, "stack": 0, "depth": i % 2, "form": i // 2} for i in range(3)],
        "numbers": [7, 0, 0, 2, 10, 8, 0, 0, 1, 20, 7, 900, 42],
        "text": list(b"abc"),
    }
    thread = {"pid": 3, "tid": 3, "comm": 1, "process_comm": 1, "cgroup": 0}
    definitions = {"strings": ["app", "f"], "threads": [thread]}
    return [
        {"version": 1, "body_type": "Start", "body": {"has_returns": True}},
        {"version": 2, "time_ns": 100, "definitions": definitions, "body_type": "Calls", "body": body | changes},
        {"body_type": "Summary", "body": {"events": 3}},
    ]


def test_a_batch_of_calls_is_read_as_the_schema_says():
    encode("snag.data", batch_of_calls())
    first, second, end, _ = events(report("json"))
    assert (first["time_ns"], first["call_id"], first["args"]) == (100, 7, {"p": {"s": "ab", "n": 10}})
    assert (second["time_ns"], second["call_id"], second["depth"], second["args"]) == (
        105, 8, 1, {"p": {"s": "c", "n": 20}})
    assert (end["event"], end["call_id"], end["duration_ns"], end["value"]) == ("return", 7, 900, 42)


@pytest.mark.parametrize("changes", [{"forms": []}, {"numbers": [7, 0, 0, 2]}, {"text": [97]}], ids=str)
def test_a_batch_of_calls_that_lacks_something_is_damaged(changes):
    encode("snag.data", batch_of_calls(**changes))
    assert "batch" in snag("report", "--format", "json", status=1).stderr


def test_a_report_needs_no_binary(shares):
    shutil.copy(shares, "program")
    snag("record", "--", "./program", 0.1)
    formats = ["top", "folded", "svg", "script", "trace", "json"]
    before = [report(name) for name in formats]
    os.remove("program")
    assert [report(name) for name in formats] == before and all("outer" in text for text in before)


@pytest.mark.parametrize("options", [["-r", "--stack"], ["--count"], ["--hist"]], ids=" ".join)
@pytest.mark.parametrize("name", ["json", "text"])
def test_a_report_equals_the_live_output(shares, options, name):
    flags = ["--json"] if name == "json" else []
    snag("trace", *options, *flags, "-o", "live", "-w", "snag.data", "outer", "inner", "--", shares, 0.003)
    assert report(name) == Path("live").read_text() and "inner" in report(name)
    assert len(decode("snag.data")) >= 4


def test_deep_stacks_take_little_room(bpf):
    program = "import time\ndef down(n): return list(map(down, [n - 1])) if n else sum(i * i for i in range(9999))\n"
    result = snag("record", "--", "/usr/bin/python3", "-c", program + "while time.process_time() < 2: down(15)")
    depths = sorted(len(sample["stack"]) for sample in events(report("json"), "sample"))
    assert depths[len(depths) // 2] >= 100
    assert os.path.getsize("snag.data") <= 100 * samples_in(result.stderr)


def test_rotation_loses_no_sample(shares):
    result = snag("record", "--rotate", 0.1, "-o", "run.data", "--", shares, 0.5)
    files = sorted(glob.glob("run.*.data"))
    assert len(files) >= 4
    assert sum(map(total, files)) == total(*files) == samples_in(result.stderr)
    assert events(report("json", *files))[-1]["events"] == samples_in(result.stderr)
    Path("joined").write_bytes(b"".join(Path(name).read_bytes() for name in files))
    assert report("folded", "joined") == report("folded", *files)


def test_each_rotated_file_counts_its_own_losses(puppet, attach):
    target = puppet()
    record = attach("record", "-e", "work", "--buffer", "64K", "--rotate", 0.1, "-o", "run.data", "-p", target.pid)
    with paused(record):
        target.order("call", 5000)
        begun = len(os.listdir())
    wait_until(lambda: len(os.listdir()) > begun + 2, "files after the losses")
    record.interrupt()
    files = sorted(os.listdir())
    whole, last = events(report("json", *files))[-1], events(report("json", files[-1]))[-1]
    assert whole["lost"] > 0 and whole["events"] + whole["lost"] == 5000 and last["lost"] == 0


def test_rotation_keeps_the_newest(shares):
    snag("record", "--rotate", 0.1, "--keep", 2, "-o", "cpu.pb.gz", "--", shares, 0.5)
    files = sorted(os.listdir())
    assert len(files) == 2 and int(files[0].split(".")[2]) > 1
    run("go", "tool", "pprof", "-top", *files)


def test_keep_counts_the_files_of_earlier_runs_and_no_others(shares):
    earlier = [f"cpu.2020010{day}T000000Z.{number:04}.folded" for day in (1, 2) for number in (9999, 10000)]
    others = ["cpu.folded", "cpu.20200101T000000Z.0001.data", "cpu.20200101T000000Z.1.folded"]
    others += ["cpu2.20200101T000000Z.0001.folded", "cpu.20201301T000000Z.0001.folded", f"{earlier[0]}.copy"]
    link, foreign = (f"cpu.20190101T000000Z.000{number}.folded" for number in (1, 2))
    for name in [*earlier, *others, foreign]:
        Path(name).touch()
    os.symlink(others[0], link)
    os.chown(foreign, NOBODY, NOBODY)

    def after_a_run():
        snag("record", "--rotate", 60, "--keep", 3, "-o", "cpu.folded", "--", shares, 0.01)
        assert set(os.listdir()) >= {*others, link, foreign}
        return set(os.listdir()) - {*others, link, foreign}

    first = after_a_run()
    assert len(first) == 3 and first > set(earlier[2:])
    second = after_a_run()
    assert len(second) == 3 and first - second == {earlier[2]}


def test_keep_holds_for_runs_that_are_killed_and_spares_one_that_is_live(puppet, attach):
    arguments = ["record", "--rotate", 600, "--keep", 1, "-o", "run.data", "-p", puppet().pid]
    attach(*arguments)
    [live] = os.listdir()
    for _ in range(3):
        attach(*arguments).finish(-signal.SIGKILL, signal.SIGKILL)
    assert len(os.listdir()) == 3 and live in os.listdir()


def test_keep_spares_good_files_while_runs_are_killed(puppet, attach):
    good = [Path(f"cpu.20200101T000000Z.000{number}.pb.gz") for number in (1, 2)]
    for file in good:
        file.write_text("a profile")
    for _ in range(4):
        recorder = attach("record", "--rotate", 600, "--keep", 2, "-o", "cpu.pb.gz", "-p", puppet().pid)
        recorder.finish(-signal.SIGKILL, signal.SIGKILL)
    assert all(file.exists() for file in good) and len(os.listdir()) == 3


def test_runs_that_rotate_under_one_name_overwrite_nothing(shares, start):
    recorders = [start(SNAG, "record", "--rotate", 0.1, "-o", "cpu.data", "--", shares, 0.4) for _ in range(3)]
    told = sum(samples_in(recorder.finish().stderr) for recorder in recorders)
    assert total(*sorted(os.listdir())) == told and len({name.split(".")[1] for name in os.listdir()}) == 3


def test_rotation_refuses_a_fifo(shares):
    os.mkfifo("pipe")
    assert "pipe is not a file" in snag("record", "--rotate", 1, "-o", "pipe", "--", shares, 0.01, status=2).stderr
    assert os.listdir() == ["pipe"]


def test_through_a_pipe(shares):
    result = run("sh", "-c", '"$0" record -o - -- "$1" 0.1 2>recorded | "$0" report -', SNAG, shares)
    assert result.stdout.startswith(f"# {samples_in(Path('recorded').read_text())} samples\n")
    assert "outer" in result.stdout and "truncated;" not in result.stderr


def test_a_killed_recorder_leaves_what_it_had(shares, start, attach):
    target = start(shares, TIMEOUT)
    recorder = attach("record", "-p", target.pid)
    wait_until(lambda: total(status=None) > 100, "samples in the file")
    seen = total()
    recorder.finish(-signal.SIGKILL, signal.SIGKILL)
    assert total() >= seen and "is truncated" in snag("report").stderr


def test_truncation_and_damage(small):
    first, samples, summary = split(Path(small).read_bytes())
    for data, status, count, message in [
        (first + samples, 0, 3, "is truncated"),
        (first + samples + summary[:-1], 0, 3, "is truncated"),
        (first + samples[:5], 0, 0, "is truncated"),
        (first + samples + bytes(64), 1, 3, f"damaged at byte {len(first + samples)}"),
        (first + samples[:4] + b"\xff" * 4 + samples[8:], 1, 0, "is damaged"),
    ]:
        Path("snag.data").write_bytes(data)
        result = snag("report", "--format", "json", status=status)
        assert len(events(result.stdout, "sample")) == events(result.stdout)[-1]["events"] == count
        assert message in result.stderr


@pytest.mark.parametrize("data, message", [(b"", "empty"), (b"PERFILE2" + bytes(99), "not a capture"), (b"x", "short")])
def test_what_is_no_capture_is_refused_and_the_output_is_left_alone(data, message):
    Path("snag.data").write_bytes(data)
    Path("out").write_text("before")
    errors = snag("report", "-o", "out", status=1).stderr
    assert message in errors and errors.count("\n") == 1 and Path("out").read_text() == "before"


def test_a_newer_version_is_refused():
    records = profile({("main",): 1})
    records[0]["version"] = 3
    encode("snag.data", records)
    assert "version 3" in snag("report", status=1).stderr


def test_an_unknown_kind_of_record_is_skipped():
    shutil.copy(SCHEMA.with_name("common.fbs"), ".")
    Path("later.fbs").write_text(SCHEMA.read_text().replace("Calls }", "Calls, Later }\ntable Later { x:int; }"))
    records = profile({("main",): 2})
    records.insert(1, {"definitions": records[1].pop("definitions"), "body_type": "Later", "body": {"x": 1}})
    encode("snag.data", records, schema="later.fbs")
    assert report("folded") == "app;main 2\n"


def test_the_input_is_never_the_output(small):
    assert "overwrite" in snag("report", small, "-o", f"./{small}", status=2).stderr
    assert total(small) == 3


def test_an_existing_capture_is_kept(shares):
    Path("snag.data").write_text("before")
    snag("record", "--", "./absent", status=None)
    assert os.listdir() == ["snag.data"] and Path("snag.data").read_text() == "before"
    snag("record", "--", shares, 0.05)
    assert Path("snag.data.old").read_text() == "before" and total() > 0


def test_devices_and_fifos(small, start):
    copy = ["report", small, "--format", "capture", "-o"]
    snag(*copy, "/dev/null")
    assert Path("/dev/null").is_char_device() and not Path("/dev/null.old").exists()
    Path("piped").write_bytes(snag(*copy, "/dev/stdout", text=False).stdout)
    assert total("piped") == 3
    os.mkfifo("fifo")
    reader = start(SNAG, "report", "--format", "folded", "fifo")
    snag(*copy, "fifo")
    assert reader.finish().stdout == "app;main;f 3\n"


def test_stderr_may_be_a_socket(small):
    ours, theirs = socket.socketpair()
    with ours, theirs:
        command = [SNAG, "report", small, "--format", "folded", "-o", "/dev/stderr"]
        subprocess.run(command, stderr=theirs, timeout=TIMEOUT, check=True)
        ours.settimeout(TIMEOUT)
        assert ours.recv(100).startswith(b"app;main;f 3\n")


@as_root
@pytest.mark.parametrize("mode", [0o1777, 0o775], ids=["everyone", "group"])
def test_what_another_user_planted_is_not_written_through(small, mode):
    Path("private").mkdir()
    Path("private/precious").write_text("intact")
    Path("shared").mkdir()
    os.chown("shared", 0, NOBODY)
    Path("shared").chmod(mode)
    os.symlink("../private/precious", "shared/link")
    os.symlink("../private", "shared/folder")
    os.symlink("../private", "shared/perf.data.snag-symbols")
    os.mkfifo("shared/fifo")
    for name in os.listdir("shared"):
        os.lchown(f"shared/{name}", NOBODY, NOBODY)
    for name in ("link", "folder", "fifo"):
        os.symlink(f"shared/{name}", f"own-{name}")
    for path in ("link", "folder/precious", "fifo", "../own-link", "../own-folder/precious", "../own-fifo"):
        for name in ("capture", "svg"):
            assert "another user's" in snag("report", small, "--format", name, "-o", f"shared/{path}", status=1).stderr
    snag("report", small, "-o", "shared/perf.data", status=1)
    assert os.listdir("private") == ["precious"] and Path("private/precious").read_text() == "intact"


@as_root
def test_under_sudo_files_belong_to_the_caller(small):
    Path("out").mkdir()
    sudo = {**os.environ, "SUDO_UID": str(NOBODY), "SUDO_GID": str(NOBODY)}
    for name in ("capture", "capture", "svg", "perf"):
        snag("report", small, "--format", name, "-o", f"out/{name}", env=sudo)
    assert {(path.stat().st_uid, path.stat().st_gid) for path in Path("out").rglob("*")} == {(NOBODY, NOBODY)}


@pytest.mark.parametrize(
    "arguments",
    [
        ["record", "--rotate", 60, "-o", "out/capture"],
        ["trace", "outer", "-o", "out/text", "-w", "out/capture"],
        ["debug", "--batch", "-o", "out/text", "-x", "profile start", "-x", "c", "-x", "profile stop out/capture"],
    ],
    ids=lambda arguments: arguments[0],
)
def test_under_sudo_the_files_of_a_run_belong_to_the_caller(shares, arguments):
    Path("out").mkdir()
    snag(*arguments, "--", shares, 0.01, env={**os.environ, "SUDO_UID": str(NOBODY), "SUDO_GID": str(NOBODY)})
    assert {(path.stat().st_uid, path.stat().st_gid) for path in Path("out").iterdir()} == {(NOBODY, NOBODY)}


@pytest.mark.parametrize("name", ["top", "svg", "json", "pprof", "capture"])
def test_a_full_device_is_one_line(small, name):
    errors = snag("report", small, "--format", name, "-o", "/dev/full", status=1).stderr
    assert errors == "snag: cannot write /dev/full: No space left on device\n"


def test_a_disk_that_fills_up_ends_the_run_and_leaves_a_readable_capture(shares, start):
    target = start(shares, TIMEOUT)
    script = """mkdir disk && mount -t tmpfs -o size=32k none disk || exit
        "$0" record -p "$1" -o disk/snag.data; status=$?; cp disk/snag.data .; exit $status"""
    result = run("unshare", "-m", "sh", "-c", script, SNAG, target.pid, status=1)
    assert "cannot write disk/snag.data: No space left on device" in result.stderr
    assert total() > 0 and target.popen.poll() is None


def test_a_closed_pipe_is_quiet(small):
    reading, writing = os.pipe()
    os.close(reading)
    result = subprocess.run([SNAG, "report", small], stdout=writing, stderr=subprocess.PIPE, timeout=TIMEOUT)
    os.close(writing)
    assert (result.returncode, result.stderr) == (0, b"")


@pytest.mark.parametrize("name", ["profile", "calls", "histogram"])
def test_captures_of_version_1_still_read(name):
    """Later builds may add fields to the JSON, but may not change or drop any."""

    def holds(new, old):
        if isinstance(old, dict):
            return all(key in new and holds(new[key], value) for key, value in old.items())
        if isinstance(old, list):
            return len(new) == len(old) and all(map(holds, new, old))
        return new == old

    expected = events((COMPAT / f"{name}.jsonl").read_text())
    assert len(expected) > 1 and holds(events(report("json", COMPAT / f"{name}.capture")), expected)


@pytest.mark.parametrize("schema", sorted(path.name for path in (ROOT / "schemas").glob("*.fbs")))
def test_schemas_only_grow(schema):
    run("flatc", "--conform", COMPAT / schema, ROOT / "schemas" / schema)
