"""snag top: its screen in tmux, and its tables with --batch. The figures must be those of snag report."""

import os
import re
import select
import signal
import termios
from collections import Counter, namedtuple
from contextlib import suppress
from pathlib import Path

import pytest
from harness import SNAG, TIMEOUT, run, snag, wait_until
from puppets import Cgroup, child_named, children_of, stacks_of, total
from terminal import Terminal

pytestmark = pytest.mark.usefixtures("bpf")

Row = namedtuple("Row", "self total group module function")
UNITS = {"": 1, "ns": 1, "us": 1e3, "ms": 1e6, "s": 1e9, "B": 1, "KiB": 2**10, "MiB": 2**20}
AMOUNT = r"([\d.]+(?: \w+)?)"
ROW = re.compile(rf"^ *[\d.]+% +{AMOUNT} +[\d.]+% +{AMOUNT}  (?:(\S.*?)  +)??(\S+)  +(\S.*?) *$", re.M)
GROUPED_ROW = re.compile(ROW.pattern.replace(")??", ")"), re.M)
QUICK = ["--interval", 0.1]


def amount(text):
    number, _, unit = text.partition(" ")
    return round(float(number) * UNITS[unit])


def rows_in(text):
    pattern = GROUPED_ROW if re.search("  (PROCESS|CGROUP) ", text) else ROW
    return [Row(amount(own), amount(whole), *names) for own, whole, *names in pattern.findall(text)]


def figures(rows):
    """Added up by function, for self and for total."""
    sums = Counter()
    for row in rows:
        sums.update({(row.module, row.function, "self"): row.self, (row.module, row.function, "total"): row.total})
    return sums


def reported(*arguments):
    return rows_in(snag("report", *arguments).stdout)


@pytest.fixture
def callers(build):
    return build("callers.c", "-O1", "-fno-ipa-cp")


@pytest.fixture
def target(start_ready, callers):
    return start_ready(callers)


@pytest.fixture
def terminal(start):
    made = Terminal(start)
    yield made
    made.server.finish(None, signal.SIGTERM)


def snag_in(terminal):
    [pid] = children_of(terminal.fact("pane_pid"))
    return pid


def test_keys_sort_filter_open_callers_and_save(terminal, target):
    terminal.enter(SNAG, "top", *QUICK, "--window", 0.3, "-p", target.pid)
    terminal.wait_for(r"from (?!0\.0)[\d.]+ to(.*\n)*.* recursive$")
    terminal.press("Space", "w")
    screen = terminal.wait_for("saved to")
    [saved] = Path().glob("snag-top.*.data")
    stacks, rows = stacks_of(saved), rows_in(screen)
    assert f"paused: {total(stacks)} samples" in screen and rows[0].function == "hot"
    assert rows == reported(saved)[:len(rows)]

    terminal.press("s")
    rows = rows_in(terminal.wait_for("sorted by total"))
    assert [row.total for row in rows] == sorted((row.total for row in reported(saved)), reverse=True)[:len(rows)]
    terminal.press("s")
    names = [row.function for row in rows_in(terminal.wait_for("sorted by name"))]
    assert names == sorted(row.function for row in reported(saved))[:len(names)]

    terminal.press("s", "/", "RECURSIVX", "BSpace", "E", "Enter")
    rows = rows_in(terminal.wait_for("filter: RECURSIVE$"))
    assert rows[0].total == total(stacks, "recursive")
    assert rows == [row for row in reported(saved) if row.function == "recursive"]

    def through(*chain):
        return sum(weight for frames, weight in stacks if ";".join(chain) in ";".join(frames))

    terminal.press("/", "Enter", "Enter")
    rows = rows_in(terminal.wait_for("callers of hot$"))
    assert {row.function: row.total for row in rows} == {name: through(name, "hot") for name in ("direct", "recursive")}
    terminal.press("Down", "Enter")
    [row] = rows_in(terminal.wait_for(f"callers of hot <- {rows[1].function}$"))
    assert row.total == through(row.function, rows[1].function, "hot") == rows[1].total
    terminal.press("Left")
    terminal.wait_for("row 2 of 2; callers of hot$")

    terminal.press("g")
    assert {row.group for row in rows_in(terminal.wait_for("by process"))} == {f"{target.pid} callers"}
    terminal.press("q")
    assert re.search(r"\d+ samples, 0 lost", terminal.wait_for("^status 0"))


def test_it_survives_any_size(terminal, target):
    terminal.enter(SNAG, "top", *QUICK, "-p", target.pid)
    terminal.wait_for(" hot$")
    terminal.press("Space")
    before = terminal.wait_for("paused")
    for size in [(2, 1), (300, 2), (7, 100), (50, 7)]:
        terminal.resize(*size)
        terminal.wait_for(r"\As")
    terminal.press("End")
    assert len(rows_in(terminal.wait_for(r"row (\d+) of \1\n(.*\n){4}Enter callers"))) <= 2
    terminal.resize(120, 30)
    terminal.press("Home")
    assert terminal.wait_for(r"row 1 of(.*\n){28}Enter callers.*q quit$") == before


@pytest.mark.parametrize("ending", ["q", "C-c", "target", "SIGTERM", "SIGHUP", "SIGKILL", "SIGABRT"])
def test_the_terminal_is_restored_however_it_ends(terminal, target, ending):
    before = terminal.state()
    terminal.enter("prlimit", "--core=0", SNAG, "top", *QUICK, "-p", target.pid)
    terminal.wait_for(" hot$")
    assert terminal.state()[0] != before[0] and terminal.state()[1] != before[1]
    if ending == "target":
        target.kill()
    elif ending.startswith("SIG"):
        os.kill(snag_in(terminal), signal.Signals[ending])
    else:
        terminal.press(ending)
    wait_until(lambda: terminal.state() == before, "the terminal as it was")
    if ending not in ("SIGKILL", "SIGABRT"):
        assert (" hot\n" in terminal.wait_for("^status 0")) == (ending == "target")


def test_ctrl_z_gives_the_terminal_back_and_stops_only_snag(terminal, callers):
    before = terminal.state()
    terminal.enter(SNAG, "top", *QUICK, "--", callers)
    assert "ready" not in terminal.wait_for(" hot$")
    command = child_named(snag_in(terminal), "callers")
    handle = os.pidfd_open(command)
    try:
        terminal.press("C-z")
        terminal.wait_for("Stopped")
        assert terminal.state() == before and ") R " in Path(f"/proc/{command}/stat").read_text()
        terminal.enter("fg")
        terminal.wait_for(" hot$")
        terminal.press("q")
        terminal.wait_for("samples, .* lost\nstatus")
        assert terminal.state() == before and select.select([handle], [], [], TIMEOUT)[0]
    finally:
        with suppress(ProcessLookupError):
            signal.pidfd_send_signal(handle, signal.SIGKILL)
        os.close(handle)


def test_ctrl_z_under_a_wrapper_leaves_the_keys_working(terminal, target):
    terminal.enter("sh", "-c", '"$@"; exit', "sh", SNAG, "top", *QUICK, "-p", target.pid)
    terminal.wait_for(" hot$")
    terminal.press("C-z", "s")
    terminal.wait_for("sorted by total")
    terminal.press("q")
    terminal.wait_for("^status 0")


def test_namesakes_have_their_own_rows_and_a_filter_ignores_any_case():
    for folder in "ab":
        Path(folder).mkdir()
        Path(folder, "views.py").write_text("def größe():\n    for _ in range(10_000_000): pass\n")
    script = "import a.views, b.views; a.views.größe(); b.views.größe()"
    table = snag("top", "--batch", "--interval", 600, "--filter", "GRÖ", "--", "/usr/bin/python3", "-c", script).stdout
    assert sorted(re.findall(r"(\S+) +größe$", table, re.M)) == ["a/views.py", "b/views.py"]


def test_a_closed_terminal_ends_the_run_with_a_whole_capture(terminal, target):
    terminal.enter(SNAG, "top", *QUICK, "-w", "whole.data", "-p", target.pid)
    terminal.wait_for(" hot$")
    handle = os.pidfd_open(snag_in(terminal))
    terminal.tmux("kill-pane")
    assert select.select([handle], [], [], TIMEOUT)[0]
    os.close(handle)
    assert "truncated" not in snag("report", "whole.data").stderr and reported("whole.data")[0].function == "hot"


def test_a_stalled_terminal_holds_up_neither_sampling_nor_the_end(terminal, target):
    before = terminal.state()
    terminal.enter(SNAG, "top", *QUICK, "-w", "whole.data", "-p", target.pid)
    terminal.wait_for(" hot$")
    pid = snag_in(terminal)
    terminal.on_device(termios.tcflow, termios.TCOOFF)
    wait_until(lambda: os.path.getsize("whole.data"), "the start of the capture")
    at_stall = total(stacks_of("whole.data"))
    wait_until(lambda: total(stacks_of("whole.data")) > at_stall + 300, "more samples")
    os.kill(pid, signal.SIGTERM)
    wait_until(lambda: not os.path.exists(f"/proc/{pid}"), "the end")
    terminal.on_device(termios.tcflow, termios.TCOON)
    wait_until(lambda: terminal.state() == before, "the terminal as it was")


def test_names_stay_text(terminal, callers, start_ready):
    run("objcopy", "--redefine-sym", "hot=\x1b]2;title\a\x9b2J%n漢\u202e", callers, "odd")
    target = start_ready("./odd", "\x1b[?1049l\n%s")
    title = terminal.fact("pane_title")
    terminal.enter(SNAG, "top", *QUICK, "--by", "process", "-p", target.pid)
    row = rows_in(terminal.wait_for(" direct$"))[0]
    assert terminal.fact("alternate_on", "pane_title") == f"1 {title}"
    assert row.group == f"{target.pid} \\x1b[?1049l\\n%s" and row.function.startswith("\\x1b]2;title\\x07")
    assert "%n漢" in row.function and row.function.isprintable()
    table = snag("top", "--batch", "--by", "process", "-d", 0.2, "-p", target.pid).stdout
    assert rows_in(table)[0][2:] == row[2:]


@pytest.mark.parametrize("options", [[], ["--off-cpu"]], ids=["cpu", "off-cpu"])
def test_the_tables_of_batch_add_up_to_the_report(options):
    program = "import time\nfor _ in range(30): time.sleep(0.002); sum(i * i for i in range(100000))"
    arguments = [*options, *QUICK, "--limit", 10000, "-w", "whole.data", "--", "/usr/bin/python3", "-c", program]
    tables = snag("top", "--batch", *arguments).stdout
    # Times are shown with three digits on both sides.
    expected = pytest.approx(dict(figures(reported("whole.data"))), rel=0.011 if options else 0)
    assert tables.count("FUNCTION") > 1 and dict(figures(rows_in(tables))) == expected


def test_a_time_limit_leaves_no_sliver_of_an_interval(target):
    tables = snag("top", "--batch", "--interval", 0.3, "-d", 0.6, "-p", target.pid).stdout
    assert re.findall(r"from ([\d.]+) to", tables) in (["0.0", "0.3"], ["0.0"])


def test_by_process_and_by_cgroup(callers, start_ready):
    cgroup = Cgroup("top")
    try:
        targets = {name: start_ready(callers, name) for name in ("one", "two")}
        for name, target in targets.items():
            cgroup.add(target.pid, name)
        arguments = ["--batch", "--filter", "hot", "-F", 999, "-d", 0.2, "-w", "whole.data", "--cgroup", cgroup.folder]
        for options, group in [([], "{pid} {name}"), (["--by", "cgroup"], cgroup.path + "/{name}")]:
            rows = {row.group: row.self for row in rows_in(snag("top", *options, *arguments).stdout) if row[4] == "hot"}
            assert rows == {
                group.format(pid=target.pid, name=name): reported("--pid", target.pid, "whole.data")[0].self
                for name, target in targets.items()
            }
    finally:
        cgroup.remove()


def test_wrong_usage_is_named_before_anything_starts():
    for options, message in [
        ([], "--batch prints tables instead"),
        (["-b", "--by", "thread"], "'thread' is none of function, process, cgroup"),
        (["-b", "--interval", 0.001], "the shortest is"),
        (["-b", "--window", 1000], "lengthen --interval"),
        (["-b", "-w", "-"], "name a file"),
    ]:
        assert message in snag("top", *options, "--", "touch", "started", status=2).stderr
    assert os.listdir() == []
