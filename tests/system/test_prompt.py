"""The prompt's commands for data, code, breakpoints and crashes. gdb is the truth where it has the same command."""

import re
import signal
import time

import pytest
import threads
from harness import SNAG, events, executing, functions, line_with, run, snag, values
from orders import line_of

pytestmark = pytest.mark.usefixtures("bpf")
INCIDENTS = "culprits/incidents.c"


@pytest.fixture
def incidents(build):
    return build(INCIDENTS, "-g", "-O0")


def batch(command, *commands, status=0, options=()):
    return run("setarch", "-R", SNAG, "debug", "--batch", *options, *executing(*commands), "--", *command,
               status=status)


def by_gdb(command, *commands):
    words = [word for one in commands for word in ("-ex", one)]
    return run("gdb", "-nx", "-q", "-batch", "-iex", "set debuginfod enabled off", *words, "--args", *command).stdout


AT_LINE = f"break orders.c:{line_of('after the loop')}"


def test_formats_equal_gdbs(program):
    prints = [f"print/{letter} {value}" for letter in "xzduot"
              for value in ("total", "-total", "(short)-2", "order->shelves", "order->size")]
    prints += ["print/c 65", "print/x order->item"]
    ours = batch([program, "order 3"], AT_LINE, "continue", *prints).stdout
    theirs = re.findall(r"^\$\d+ = (.*)", by_gdb([program, "order 3"], AT_LINE, "run", *prints), re.M)
    assert [line.split(" = ")[1] for line in ours.splitlines()[4:4 + len(prints)]] == theirs


def test_memory_equals_gdbs(program):
    looks = ["x/3dw order->shelves", "x/6xb order->shelves", "x/2xh &total", "x/2ug &order->cost", "x/fg &weight",
             "x/3c order->item", "x/s order->item", "x/20xb price"]

    def units(text):
        return [unit for line in re.findall(r"^0x[^:]*:\t(.*)", text, re.M) for unit in line.split("\t")]

    ours = batch([program, "order 3"], "break price", AT_LINE, "continue", "continue", *looks).stdout
    assert units(ours) == units(by_gdb([program, "order 3"], AT_LINE, "run", *looks)) and len(units(ours)) == 38


def test_instructions_equal_gdbs_and_show_no_probe(program):
    result = batch([program, "order 3"], AT_LINE, "continue", "disassemble", options=["--json"])
    ours = events(result.stdout, "instruction")
    theirs = re.findall(r"^(=>|  ) 0x0*(\w+) <\+\d+>:\t(\w+)",
                        by_gdb([program, "order 3"], AT_LINE, "run", "disassemble"), re.M)
    assert [(one["current"], one["address"][2:], one["text"][0]) for one in ours] == [
        (mark == "=>", address, name[0]) for mark, address, name in theirs]
    assert [one["target"] for one in ours if one["text"].startswith("call")] == ["tax"]


def test_types_source_frames_and_help(program):
    text = batch([program, "order 3"], AT_LINE, "continue", "ptype order", "ptype enum size", "whatis order->shelves",
                 "list tax", "up", "info frame", "bt full 2", "help x", "help info frame").stdout
    for expected in ("type = struct order {\n    const char *item; /* at 0 */", "    int shelves[3]; /* at 16 */",
                     "} * /* 8 bytes */", "type = enum size {SMALL, LARGE}", "type = int[3]", "/* in tax */",
                     "called by obey", "        weight = 1.5", '        spare = {item = "jam"', "a unit (b h w g",
                     "info frame  "):
        assert expected in text
    assert "#2" not in text


def test_a_row_of_an_array_has_its_own_type():
    run("gcc", "-g", "-x", "c", "-", "-o", "rows", input="int rows[2][3];\nint main(void) { return rows[0][0]; }")
    result = batch(["./rows"], "whatis rows[0]", "whatis &rows[0]", options=["--json"])
    assert [event["name"] for event in events(result.stdout, "type")] == ["int[3]", "int (*)[3]"]


def test_the_frames_address_equals_gdbs(program):
    ours = dict(values(batch([program, "order 3"], AT_LINE, "continue", "info frame", options=["--json"])))
    theirs = by_gdb([program, "order 3"], AT_LINE, "run", "info frame", "print/x $sp")
    assert f"saved rip = {ours['return_address']}" in theirs
    frame, stack = (int(re.search(pattern, theirs)[1], 16) for pattern in (r"frame at (\w+)", r"\$1 = (\w+)"))
    assert int(ours["frame_address"], 16) - int(ours["sp"], 16) == frame - stack


def test_changing_a_breakpoint_keeps_its_number_and_its_count(program):
    result = batch([program, *(f"order {n}" for n in range(1, 9))], "break price", "display/x count", "continue",
                   "ignore 1 1", "continue", "condition 1 count == 5", "continue", "condition 1 nothing > 1",
                   "condition 1", "disable 1", "tbreak tax if amount == 70", "undisplay 1", "continue", "enable",
                   "continue", "print count", "info breakpoints", "continue", options=["--json"], status=1)
    assert "nothing" in result.stderr
    assert values(result) == [("count", "0x1"), ("count", "0x3"), ("count", "0x5"), ("count", 8)]
    assert [stop["breakpoint"] for stop in events(result.stdout, "stop")] == [1, 1, 1, 2, 1]
    last = events(result.stdout, "breakpoint")[-1]
    assert (last["breakpoint"], last["probe"], last["hits"], last["enabled"]) == (1, "price", 5, True)


def test_a_disabled_breakpoint_leaves_nothing_in_the_target(shop, attach):
    debugger = attach("debug", "-b", "price", "-p", shop.pid)
    debugger.send("disable")
    assert [debugger.read_line() for _ in range(2)][1] == "Breakpoint 1: price, disabled"
    shop.send("order 1")
    assert shop.read_line() == "total 11" and threads.is_untouched(shop.pid)


def test_dprintf_prints_and_goes_on(program):
    text = batch([program, "order 1", "order 12"],
                 r'dprintf price,"%s, \"%-4d\" %#06x %3u%% %.1s %s\n",order->item,-count,count,count,order->item,gone',
                 "continue").stdout
    assert re.findall("^tea.*", text, re.M) == ['tea, "-1  " 0x0001   1% t ?', 'tea, "-12 " 0x000c  12% t ?']


@pytest.mark.parametrize("command, cause", [
    ('dprintf price,"%d"', "takes 1 values"), ('dprintf price,"%n",count', "'%n'"), ("dprintf price", "write dprintf"),
    ("print/q 1", "no format"), ("x/3q 0", "no format or unit"), ("x/99999999x 0", "up to 65536"), ("x 16", "0x10"),
    ("ignore 7 1", "no breakpoint 7"), ("thread apply all continue", "cannot be applied"), ("list nobody", "nobody"),
    ("thread apply bt", "write thread apply"), ("help nothing", "unknown command"), ("undisplay 3", "'3'"),
])
def test_mistakes_are_named(program, command, cause):
    assert cause in batch([program, "order 1"], command, status=1).stderr


def test_globals_are_read_while_nothing_is_stopped(shop):
    shop.send("order 1\norder 2")
    assert [shop.read_line() for _ in range(2)] == ["total 11", "total 22"]
    result = snag("debug", "--batch", "--json", *executing("print orders_served", "x/d &orders_served"), "-p", shop.pid)
    assert values(result) == [("orders_served", 2)] and events(result.stdout, "memory")[0]["values"] == ["2"]
    assert not events(result.stdout, "stop")


def test_thread_apply_shows_running_threads_and_lets_them_go(incidents, start_ready):
    target = start_ready(incidents, "terminated")
    target.send()
    assert target.read_line() == "ready"
    result = snag("debug", "--batch", "--json", *executing("thread apply all bt", "info threads"), "-p", target.pid)
    stacks = events(result.stdout, "stack")
    assert len({stack["tid"] for stack in stacks}) == 4 and "terminated" in functions(stacks[0])
    assert [thread["state"] for thread in events(result.stdout, "thread")][4:] == ["running"] * 4


def test_watch_stops_at_the_overrun(incidents):
    result = batch([incidents, "overrun"], "break overrun", "continue", "watch config.limit if new < old", "continue",
                   "continue", options=["--json"])
    _, stop = events(result.stdout, "stop")
    assert (stop["breakpoint"], stop["cause"], functions(stop)[1]) == (2, {"old": 200, "new": 65}, "rename_shop")


def test_watch_takes_a_local(program):
    result = batch([program, "order 3"], f"tbreak orders.c:{line_of('in the loop')}", "continue", "watch total",
                   "continue", "continue", "delete", "continue", options=["--json"])
    assert [stop["cause"]["new"] for stop in events(result.stdout, "stop")[1:]] == [10, 20]


@pytest.mark.parametrize("first", [[], ["break leak", "break signal:fatal"]], ids=["unasked", "asked"])
def test_an_attached_process_stops_at_its_crash_and_then_dies_of_it(incidents, start_ready, attach, first):
    target = start_ready(incidents, "crash")
    debugger = attach("debug", "--json", "-p", target.pid)
    for command in *first, "continue", "print doubled", "continue":
        debugger.send(command)
    if first:
        threads.wait_until_traced(target.pid)
    else:
        assert threads.is_untouched(target.pid)
    target.send()
    result = debugger.finish()
    [stop] = events(result.stdout, "stop")
    assert (stop["reason"], stop["cause"]["signal"], stop["cause"]["address"]) == ("signal", "SIGSEGV", "0x10")
    assert stop["stack"][0]["line"] == line_with("the crash", INCIDENTS) and values(result) == [("doubled", 42)]
    target.finish(-signal.SIGSEGV)


def test_a_launched_command_stops_at_an_abort_but_not_at_a_handled_signal(incidents):
    text = batch([incidents, "abort"], "break leak", "continue", "bt", "continue", status=134).stdout
    assert "received SIGABRT (code=-6, sender=" in text and " main at " in text
    assert "received" not in batch([incidents, "handled"], "continue").stdout


@pytest.mark.parametrize("ending", ["continue", "quit"])
def test_no_thread_outlives_a_crash_that_is_stopped_at(incidents, start_ready, attach, ending):
    target = start_ready(incidents, "crash_aside")
    debugger = attach("debug", "-p", target.pid)
    debugger.send("continue")
    target.send()
    assert "received SIGSEGV" in debugger.read_line()
    time.sleep(0.6)  # Twice as long as the main thread sleeps before it prints "outlived".
    debugger.send(f"suspend {target.pid}\nthread {target.pid}\nbt\n{ending}")
    assert " crash_aside at " in debugger.finish().stdout
    assert "outlived" not in target.finish(-signal.SIGSEGV).stdout


def test_each_kind_of_crash_stops_once_in_any_thread(build):
    crashes = build("culprits/crashes.c", "-g", "-O0", "-pthread")
    result = run("unshare", "-pf", "--mount-proc", SNAG, "debug", "--json", "--batch", "-f",
                 *executing(*["continue"] * 25), "--", crashes, 24)
    stops = events(result.stdout.replace("24 died\n", ""), "stop")
    assert [stop["cause"]["signal"] for stop in stops] == ["SIGABRT", "SIGFPE", "SIGILL", *["SIGSEGV"] * 3] * 4
    assert "24 died" in result.stdout + result.stderr and "24 stops, 0 lost" in result.stderr


def test_a_signal_from_elsewhere_stops_only_when_asked(incidents, start_ready, attach):
    target = start_ready(incidents, "crash")
    debugger = attach("debug", "--json", "-b", "signal:fatal", "-p", target.pid)
    debugger.send("continue\ncontinue")
    target.finish(-signal.SIGTERM, signal.SIGTERM)
    assert [stop["cause"]["signal"] for stop in events(debugger.finish().stdout, "stop")] == ["SIGTERM"]


def test_without_real_time_threads_a_crash_is_not_caught_and_that_is_said(incidents):
    result = run("setpriv", "--bounding-set=-sys_nice", SNAG, "debug", "--batch", "-x", "continue", "--", incidents,
                 "crash", status=128 + signal.SIGSEGV)
    assert "only break signal:fatal stops at a crash" in result.stderr and "died of SIGSEGV" in result.stderr


def test_breakpoints_alone_keep_no_thread_under_ptrace(shop, attach):
    debugger = attach("debug", "-b", "price", "-p", shop.pid)
    debugger.send("continue\ndelete\nbreak burn\ncontinue")
    shop.send("order 1")
    assert shop.read_line() == "total 11" and threads.is_untouched(shop.pid)


def test_a_killed_snag_lets_a_crashed_process_die(incidents, start_ready, attach):
    target = start_ready(incidents, "crash")
    debugger = attach("debug", "-b", "signal:fatal", "-p", target.pid)
    debugger.send("continue")
    target.send()
    assert "received SIGSEGV" in [debugger.read_line() for _ in range(2)][1]
    debugger.kill()
    target.finish(-signal.SIGSEGV)
