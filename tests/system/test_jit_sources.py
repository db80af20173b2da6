"""Each source of JIT objects, against tests/fixtures/jit/runtime.c."""

import os
import re
import stat
import time
from pathlib import Path

import pytest
from harness import events, folded, run, snag, wait_until
from jit_runtimes import compile_for_lli, perf_map_path, runtime_fixture
from puppets import paused, total

LAYOUTS = {"gdb": "gdb", "android1": "art", "android2": "art", "ark": "panda"}
SOURCES = {**LAYOUTS, "perf-map": "perf-map", "jitdump": "jitdump"}
SLOT_BYTES = 32

pytestmark = pytest.mark.usefixtures("bpf")
runtime = pytest.fixture(runtime_fixture, name="runtime")


def listed(target, *options):
    return events(snag("jit", "--json", *options, "-p", target.pid).stdout, "jit")


def replay(path):
    """The names that are live after all the events in a file, which must add and remove in turn."""
    live = set()
    for event in events(Path(path).read_text(), "jit"):
        assert (event["name"] in live) == (event["action"] == "removed"), event
        live ^= {event["name"]}
    return live


@pytest.mark.parametrize("mode", SOURCES)
def test_lists_what_is_present(runtime, mode):
    target = runtime(mode)
    target.do("add 0 first", "add 3 second name")
    found = [(e["action"], e["source"], e["kind"], e["name"], int(e["address"], 16), e["size"]) for e in listed(target)]
    assert found == [("present", SOURCES[mode], "code", "first", target.code, 11),
                     ("present", SOURCES[mode], "code", "second name", target.code + 3 * SLOT_BYTES, 11)]


@pytest.mark.parametrize("mode", ["android1", "android2", "ark"])
def test_lists_and_saves_bytecode(runtime, mode):
    target = runtime(mode)
    target.do("bytecode 7")
    [event] = listed(target, "--dump", "saved")
    assert (event["kind"], event["source"]) == ("bytecode", SOURCES[mode])
    assert [path.read_text() for path in Path("saved").iterdir()] == ["dex\n035 number 7"]


@pytest.mark.parametrize("mode", SOURCES)
def test_a_reused_address_has_the_name_of_its_time(runtime, attach, mode):
    target = runtime(mode)
    record = attach("record", "-o", "out.folded", "-p", target.pid)
    target.do("add 0 A", "run 0 500", "add 0 B", "run 0 500")
    record.interrupt()
    stacks = folded(Path("out.folded").read_text())
    a, b = total(stacks, "A_[j]"), total(stacks, "B_[j]")
    assert 0.35 < a / (a + b) < 0.65 and a + b > 0.95 * total(stacks, "run")
    assert all("main" in frames for frames, _ in stacks if "A_[j]" in frames or "B_[j]" in frames)


@pytest.mark.parametrize("mode", ["gdb", "perf-map", "jitdump"])
def test_a_forked_child_keeps_the_names(runtime, attach, mode):
    target = runtime(mode)
    target.do("add 0 inherited")
    record = attach("record", "-f", "-o", "out.folded", "-p", target.pid)
    target.do("fork 0 200")
    record.interrupt()
    stacks = folded(Path("out.folded").read_text())
    assert total(stacks, "inherited_[j]") > 0.9 * total(stacks, "run") > 0


@pytest.mark.parametrize("mode, notifier", [(mode, False) for mode in LAYOUTS] + [("gdb", True), ("android2", True)])
def test_writers_that_run_flat_out(runtime, attach, mode, notifier, go_alone):
    # With a notifier these make tens of megabytes of events, of which snag drops some if it is starved of CPU.
    if notifier:
        go_alone()
    target = runtime(mode, notifier=notifier)
    watch = attach("jit", "--watch", "--json", "-o", "seen.json", "-p", target.pid)
    for _ in range(5):
        target.send("churn 100")
        live = set(target.read_line().split())
        assert target.read_line() == "ok"
    watch.interrupt()
    for event in events(Path("seen.json").read_text(), "jit"):
        whole = re.fullmatch(r"churn_(\d+)_(\d+)_\1", event["name"])
        assert whole and int(event["address"], 16) == target.code + int(whole[2]) * SLOT_BYTES, event
    assert replay("seen.json") == live


def test_a_burst_of_events_waits_for_a_reader(runtime, attach):
    target = runtime("perf-map")
    watch = attach("jit", "--watch", "--json", "-p", target.pid)
    # While snag is paused, so that one reading of the map makes all 20 MB of events.
    with paused(watch):
        target.do("fill 100000")
    time.sleep(1)  # The slow reader.
    assert len(events(watch.interrupt().stdout, "jit")) == 100000


@pytest.mark.parametrize("mode", ["gdb", "ark", "perf-map", "jitdump"])
def test_a_hundred_thousand_registrations(runtime, attach, mode):
    target = runtime(mode)
    watch = attach("jit", "--watch", "--json", "-o", "seen.json", "-p", target.pid)
    target.do("fill 100000")
    watch.interrupt()
    assert replay("seen.json") == {f"fill_{i}" for i in range(100000)}


def test_a_scan_makes_up_for_a_ring_that_overflowed(runtime, attach):
    target = runtime("gdb")
    watch = attach("jit", "--watch", "--json", "-o", "seen.json", "-p", target.pid)
    target.do("add 0 early")
    with paused(watch):
        target.do("fill 40000", "remove 1", "add 2 late")
    assert "made up for by a scan" in watch.interrupt().stderr
    assert replay("seen.json") == {f"fill_{i}" for i in range(40000) if i not in (1, 2)} | {"late"}


def test_a_stack_of_a_thread_in_jit_code(runtime):
    target = runtime("gdb")
    target.do("add 0 busy")
    target.send("run 0 100000")
    wait_until(lambda: "busy" in snag("stack", "-p", target.pid).stdout, "a stack in the generated code")


@pytest.mark.parametrize("mode, damage, survivors", [
    ("gdb", "cyclic", "abc"), ("gdb", "torn", "abc"), ("gdb", "unmapped", "abc"), ("gdb", "huge", "bc"),
    ("gdb", "garbage", "bc"), ("android1", "locked", "abc"), ("android2", "cyclic", "abc"), ("ark", "huge", "bc")])
def test_a_damaged_list_gives_one_warning(runtime, mode, damage, survivors):
    target = runtime(mode)
    target.do("add 0 a", "add 1 b", "add 2 c", f"damage {damage}")
    result = snag("jit", "--json", "-p", target.pid)
    assert [event["name"] for event in events(result.stdout, "jit")] == list(survivors)
    assert result.stderr.count("warning") == 1


@pytest.mark.parametrize("fault", ["link", "pipe", "device", "owner"])
def test_refuses_a_perf_map_that_is_not_the_targets(runtime, fault, tmp_path):
    target = runtime("perf-map")
    target.do("add 0 secret")
    path = perf_map_path(target.pid)
    if fault == "owner":
        os.chown(path, 1234, 1234)
    else:
        (tmp_path / "elsewhere").write_text(path.read_text())
        path.unlink()
    if fault == "link":
        path.symlink_to(tmp_path / "elsewhere")
    elif fault != "owner":
        os.mknod(path, stat.S_IFIFO if fault == "pipe" else stat.S_IFCHR, os.stat("/dev/zero").st_rdev)
    result = snag("jit", "-p", target.pid)
    assert "secret" not in result.stdout
    assert result.stderr.count("warning") == 1 and str(path) in result.stderr


def test_reads_on_in_a_perf_map_that_was_emptied_under_its_runtime(runtime):
    target = runtime("perf-map")
    target.do("add 0 gone")
    os.truncate(perf_map_path(target.pid), 0)
    target.do("add 1 later")
    os.truncate(perf_map_path(target.pid), 1 << 40)
    result = snag("jit", "--json", "-p", target.pid)
    assert [event["name"] for event in events(result.stdout, "jit")] == ["later"] and "warning" not in result.stderr


def test_refuses_a_jitdump_of_another_user(runtime):
    target = runtime("jitdump")
    target.do("add 0 secret")
    os.chown(f"jit-{target.pid}.dump", 1234, 1234)
    result = snag("jit", "-p", target.pid)
    assert "secret" not in result.stdout and "user 1234" in result.stderr


def test_ignores_the_perf_map_of_an_earlier_process(runtime):
    target = runtime("perf-map")
    target.do("add 0 stale")
    os.utime(perf_map_path(target.pid), (1e9, 1e9))
    assert listed(target) == []


def test_finds_a_perf_map_in_a_container(build, start, attach):
    program = build("jit/runtime.c", "-O2")
    container = start("unshare", "-pfm", "--kill-child", "sh", "-c",
                      'exec 3<"$0"; mount -t tmpfs none /tmp && exec /proc/self/fd/3 perf-map', program)
    container.read_line()
    container.send("add 0 inside")
    assert container.read_line() == "ok"
    pid = Path(f"/proc/{container.pid}/task/{container.pid}/children").read_text().strip()
    assert [event["name"] for event in events(snag("jit", "--json", "-p", pid).stdout, "jit")] == ["inside"]
    record = attach("record", "-o", "out.folded", "-p", pid)
    container.send("run 0 100")
    assert container.read_line() == "ok"
    record.interrupt()
    assert total(folded(Path("out.folded").read_text()), "inside_[j]") > 0


def test_saves_objects_under_safe_names_and_replaces_none(runtime):
    target = runtime("gdb")
    target.do("add 0 ../../escape", "add 1 twin", "add 2 twin")
    Path("saved").mkdir()
    Path("saved/twin.o").write_text("mine")
    snag("jit", "--dump", "saved", "-p", target.pid)
    assert sorted(os.listdir("saved")) == ["_._.._escape.o", "twin.2.o", "twin.3.o", "twin.o"]
    assert Path("saved/twin.o").read_text() == "mine" and " twin" in run("nm", "saved/twin.2.o").stdout
    snag("jit", "--dump", "named", "--dump-name", "mine", "-p", target.pid)
    assert sorted(os.listdir("named")) == ["mine.2.o", "mine.3.o", "mine.o"]


def test_under_sudo_saved_objects_belong_to_the_caller(runtime):
    target = runtime("gdb")
    target.do("add 0 f")
    Path("old").mkdir()
    sudo = {**os.environ, "SUDO_UID": "1234", "SUDO_GID": "1234"}
    snag("jit", "--dump", "old/new/saved", "-p", target.pid, env=sudo)
    owners = {path.name: (path.stat().st_uid, path.stat().st_gid) for path in Path("old").rglob("*")}
    assert owners == dict.fromkeys(["new", "saved", "f.o"], (1234, 1234)) and Path("old").stat().st_uid == 0


def test_objects_are_not_saved_through_another_users_link(runtime):
    Path("private").mkdir()
    os.symlink("private", "link")
    os.lchown("link", 1234, 1234)
    assert "another user's" in snag("jit", "--dump", "link/saved", "-p", runtime("gdb").pid, status=1).stderr
    assert os.listdir("private") == []


def test_prints_a_perf_map_of_one_line_for_each_function(runtime):
    target = runtime("android1")
    target.do("add 1 odd\033[2Jname", "bytecode 1")
    assert snag("jit", "--perf-map", "-p", target.pid).stdout == f"{target.code + SLOT_BYTES:x} b odd\\x1b[2Jname\n"


def test_flags_and_filters(start, tmp_path):
    target = start("lli-14", "--jit-kind=orc", compile_for_lli(tmp_path), 1, 1, "wait")
    assert target.read_line() == "ready"
    flags = {event["name"]: set(event["flags"]) for event in listed(target)}
    assert flags["f"] == {"callable", "strong", "exported"} and flags["total"] == {"data", "strong", "exported"}
    assert "weak" in flags["spare"] and "hidden" in flags["spin"]
    for option, word in [("--callable", "callable"), ("--data", "data"), ("--no-hidden", "exported")]:
        assert {event["name"] for event in listed(target, option)} == {name for name in flags if word in flags[name]}


@pytest.mark.parametrize("options, complaint", [
    (["--dump-name", "x"], "--dump"), (["--perf-map", "--json"], "--json"), (["--perf-map", "--data"], "--data")])
def test_wrong_usage(options, complaint):
    assert complaint in snag("jit", *options, "--", "true", status=2).stderr
