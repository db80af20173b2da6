"""snag debug: every command, in process and through --connect, from scripts and at a terminal."""

import fcntl
import os
import re
import select
import signal
import struct
import termios
from pathlib import Path

import pytest
import threads
from harness import SNAG, TIMEOUT, events, executing, folded, functions, snag, values, wait_until
from orders import line_of
from puppets import paused
from service_client import Client, serve


@pytest.fixture(params=["in process", "through a socket"])
def target(request, start):
    """target(ARGUMENTS...) gives the arguments that make snag debug work on that target, one way or the other."""

    def arguments_for(*arguments):
        if request.param == "in process":
            return arguments
        arguments_for.server = serve(start, *(["--wait"] if arguments[0] == "--" else []), *arguments)
        return "--connect", "snag.sock"

    arguments_for.server = None
    return arguments_for


@pytest.fixture
def batch(target, program):
    """Runs commands on the launched program. The result's `printed` is what that wrote."""

    def run_batch(orders, *commands, options=("--json",), status=0):
        arguments = target("--", program, *orders)
        result = snag("debug", "--batch", "-o", "out", *options, *executing(*commands), *arguments, status=status)
        result.printed = target.server.finish(None).stdout if target.server else result.stdout
        result.stdout = Path("out").read_text()
        return result

    return run_batch


def places(result):
    return [(stop["function"], stop["stack"][0]["line"]) for stop in events(result.stdout, "stop")]


def test_break_continue_bt_detach(batch):
    commands = ["continue", "bt", "detach", "bt"]
    result = batch(["order 1", "order 3", "order 3"], *commands, options=["--json", "-b", "price if count > 1"])
    added, stop, stack, summary = events(result.stdout)
    assert (stop["reason"], stop["breakpoint"], stop["function"]) == ("breakpoint", added["breakpoint"], "price")
    assert stop["args"]["count"] == 3 and stop["args"]["order"]["size"] == "LARGE" and stop["tid"] == stop["pid"]
    assert functions(stack)[:4] == ["price", "serve", "obey", "main"] and stack["stack"] == stop["stack"]
    assert summary == {"event": "summary", "events": 1, "lost": 0}
    assert result.printed == "open\ntotal 11\ntotal 33\ntotal 33\n"


def test_the_exit_status_is_the_commands(batch):
    result = batch(["exit 9"], "continue", "continue", status=9)
    assert events(result.stdout, "exit") == [{"event": "exit", "status": 9}]


def test_a_batch_waits_for_the_command_that_it_left(program):
    assert snag("debug", "--batch", "-b", "price", "--", program, "order 1", "exit 4", status=4).stdout.endswith(
        "open\ntotal 11\n"
    )


def test_reading_and_setting_variables(batch):
    commands = [f"break orders.c:{line_of('after the loop')}", "c", "info args", "info locals", "p order->next->item"]
    commands += ["set total = 100", "set var weight = 2.5", "up", "p order.shelves[1]", "down", "frame 2", "p line"]
    result = batch(["order 3"], *commands, "p orders_served")
    assert [name for name, _ in values(result)][:2] == ["order", "count"]
    assert values(result)[2:] == [
        *[("total", 30), ("weight", 1.5), ("order->next->item", "jam"), ("total", 100), ("weight", 2.5)],
        *[("order.shelves[1]", 5), ("line", "order 3"), ("orders_served", 0)],
    ]
    assert [frame["function"] for frame in events(result.stdout, "frame")] == ["serve", "price", "obey"]
    assert result.printed == "open\ntotal 111\n"


def test_steps(batch):
    begins, loop, after = line_of("price begins"), line_of("in the loop"), line_of("after the loop")
    commands = [f"tbreak orders.c:{begins}", "c", "next 3", "next", "until", "step", "finish", "stepi"]
    result = batch(["order 3"], *commands, "info registers", "next 5")
    assert places(result)[:8] == [
        *[("price", line) for line in (begins, begins + 1, begins + 2, loop, loop - 1, after)],
        *[("tax", line_of("in tax")), ("price", after)],
    ]
    stops = events(result.stdout, "stop")[:9]
    assert [stop["reason"] for stop in stops] == ["breakpoint"] + ["step"] * 8
    assert dict(values(result))["retval"] == 3
    assert dict(values(result))["rip"] == stops[-1]["stack"][0]["address"] != stops[-2]["stack"][0]["address"]
    assert result.printed == "open\ntotal 33\n"


def test_a_step_may_end_with_the_command(batch):
    result = batch(["exit 6"], "b obey", "c", "finish", "c", status=6)
    assert len(events(result.stdout, "stop")) == 1 and events(result.stdout, "exit")


def test_listing_and_deleting_breakpoints(batch):
    commands = ["b price", "b tax", "c", f"b {line_of('price ends')}", "delete 2", "c", "info b", "delete", "i b", "c"]
    result = batch(["order 1", "order 2"], *commands)
    assert [stop["breakpoint"] for stop in events(result.stdout, "stop")] == [1, 3]
    assert [(one["breakpoint"], one["hits"]) for one in events(result.stdout, "breakpoint")[3:]] == [(1, 1), (3, 1)]
    assert events(result.stdout, "exit")


def test_a_breakpoint_waits_for_its_module(batch, plugin):
    result = batch([f"call {plugin}"], "b libplugin:discount", "b libother:f", "c", "info modules", "info contexts")
    assert events(result.stdout, "breakpoint")[0]["pending"]
    assert events(result.stdout, "stop")[0]["args"] == {"amount": 30}
    assert str(plugin) in [module["path"] for module in events(result.stdout, "module")]
    assert [context["comm"] for context in events(result.stdout, "context")] == ["orders"]
    assert "'libother:f' never matched" in result.stderr and "discount" not in result.stderr


def test_threads_that_hit_at_once_are_shown_one_by_one(batch):
    result = batch(["crowd 8"], "b price", *["c"] * 9)
    stops = events(result.stdout, "stop")
    assert sorted(stop["args"]["count"] for stop in stops) == list(range(1, 9))
    assert len({stop["tid"] for stop in stops}) == 8 and events(result.stdout, "exit")


def test_deleting_a_breakpoint_frees_the_threads_that_wait_at_it(batch):
    result = batch(["crowd 8"], "b price", "c", "delete", "c")
    assert len(events(result.stdout, "stop")) == 1 and result.printed.count("total") == 8


def test_profile(batch):
    result = batch(["burn", "order 1"], "b price", "profile start", "c", "profile stop cpu.data")
    stacks = folded(snag("report", "--format", "folded", "cpu.data").stdout)
    assert sum(weight for _, weight in stacks) == events(result.stdout, "profile")[0]["samples"]
    assert any("burn" in frames for frames, _ in stacks)


def test_the_name_of_a_profile_picks_its_format(batch):
    batch(["burn", "order 1"], "b price", "profile start 499", "c", "profile stop cpu.folded")
    assert any("burn" in frames for frames, _ in folded(Path("cpu.folded").read_text()))


def test_text_shows_the_source(batch):
    line = line_of("in tax")
    text = batch(["order 3"], f"b orders.c:{line}", "c", "bt 2", "list", "p amount", "help", options=[]).stdout
    assert re.search(rf"Thread \d+ hit breakpoint 1: tax\(amount=30\) at \S*orders.c:{line}\n{line}\t +int due", text)
    assert re.search(r"#1 +price at .*\n\(\d+ more\)", text)
    assert f"> {line}\t" in text and f"  {line + 1}\t    return due;" in text
    assert "amount = 30\n" in text and "profile stop [FILE]" in text


def test_a_failed_command_says_why_and_the_rest_still_run(batch):
    failures = {
        "bt": "no thread is stopped",
        "frobnicate": "unknown command",
        "de": "delete, detach",
        "info": "args, breakpoints",
        "print": "write print EXPRESSION",
        "continue 5": "takes no argument",
        "delete one": "not a breakpoint's number",
        "set x == 1": "NAME = VALUE",
        "thread 1": "no thread 1",
        "break 12": "FILE:12",
    }
    result = batch(["order 1"], *failures, "b tax", "c", "frame 99", "p nothing", status=1)
    for line, expected in zip(result.stderr.replace("snag: attached\n", "").splitlines(), failures.values()):
        assert expected in line
    assert "no such frame" in result.stderr and "nothing" in result.stderr
    assert result.printed == "open\ntotal 11\n"


def test_a_misspelt_breakpoint_ends_the_run(target, shop):
    assert "price" in snag("debug", "--batch", "-b", "prise", "-x", "c", *target("-p", shop.pid), status=1).stderr


def test_wrong_usage():
    for arguments in (["debug"], ["debug", "--connect", "s", "-p", "1"], ["debug", "price"], ["serve"], ["dap", "x"]):
        snag(*arguments, status=2)
    assert "snag serve" in snag("debug", "--connect", "nothing.sock", status=1).stderr


def next_event(debugger, kind):
    while not (found := events(debugger.read_line() or pytest.fail(f"ended before a {kind}"), kind)):
        pass
    return found[0]


def test_suspensions_nest_and_threads_can_be_selected(attach, target, shop):
    debugger = attach("debug", "--json", "-b", "price", *target("-p", shop.pid))
    shop.send("crowd 1")
    debugger.send("continue")
    worker = next_event(debugger, "stop")["tid"]
    debugger.send(f"suspend {shop.pid}\nsuspend {shop.pid}\nresume {shop.pid}\nbt\nthread {worker}\nbt\ninfo threads")
    assert next_event(debugger, "stop")["reason"] == "suspend"
    assert "crowd" in functions(next_event(debugger, "stack"))
    assert functions(next_event(debugger, "stack"))[0] == "price"
    assert [next_event(debugger, "thread")["suspensions"] for _ in range(2)] == [1, 1]
    debugger.send("resume")
    assert shop.read_line() == "total 11"
    debugger.send("quit")
    debugger.finish()


def test_an_interrupt_ends_a_step_that_blocks(attach, target, shop):
    debugger = attach("debug", "--json", "-b", "obey", *target("-p", shop.pid))
    shop.send("wait")
    debugger.send("continue\nfinish")
    next_event(debugger, "stop")
    wait_until(lambda: "(sleeping)" in Path(f"/proc/{shop.pid}/status").read_text(), "the call to block")
    debugger.popen.send_signal(signal.SIGINT)
    stop = next_event(debugger, "stop")
    assert stop["reason"] == "suspend" and functions(stop)[1] == "obey"
    debugger.finish()


def test_an_interrupt_cancels_a_suspend_that_cannot_complete(start, attach, shop):
    serve(start, "-p", shop.pid)
    shop.send("doze")
    assert shop.read_line() == "dozing"
    threads.wait_in_system_call(shop.pid, threads.READ)
    debugger = attach("debug", "--connect", "snag.sock")
    debugger.send("suspend")
    with Client("snag.sock") as onlooker:
        wait_until(lambda: onlooker.call("ListInvocations").invocations[0].suspensionDepth, "the suspend to begin")
        debugger.popen.send_signal(signal.SIGINT)
        debugger.wait_for_error_text("cancelled")
        assert onlooker.call("ListInvocations").invocations[0].suspensionDepth == 0
    shop.send()
    assert shop.finish().stdout == ""


def test_a_script_as_an_editor_may_save_it(program):
    script = "\ufeff# a comment\r\n\r\n  break\ttax \r\ncontinue\r\nprint amount".encode()
    result = snag("debug", "--json", "--", program, "order 2", input=script, text=False)
    assert events(result.stdout.decode(), "value")[0]["value"] == 20


def test_a_launched_command_does_not_eat_the_script(program):
    result = snag("debug", "--json", "--", program, input="continue\norder 1\n", status=1)
    assert "total" not in result.stdout and "unknown command 'order'" in result.stderr


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_a_signal_ends_a_batch_cleanly(attach, target, shop, number):
    debugger = attach("debug", "--batch", "--json", "-b", "price", "-x", "continue", *target("-p", shop.pid))
    assert events(debugger.finish(send_signal=number).stdout)[-1]["event"] == "summary"
    shop.send("order 1")
    assert shop.read_line() == "total 11"


def test_a_stop_that_was_missed_is_told_and_counted(attach, target, shop):
    debugger = attach("debug", "--batch", "--json", "-b", "price", "-x", "continue", *target("-p", shop.pid))
    with paused(target.server or debugger):
        shop.send("order 1")
        assert shop.read_line() == "total 11"
    result = debugger.wait_for_error_text("missed 1 stop:").interrupt()
    assert events(result.stdout)[-1] == {"event": "summary", "events": 0, "lost": 1} and "1 lost" in result.stderr


def test_losing_the_service_is_a_failure(start, attach, shop):
    server = serve(start, "-p", shop.pid)
    debugger = attach("debug", "--batch", "-x", "continue", "--connect", "snag.sock")
    server.kill()
    assert "connection to the service is lost" in debugger.finish(1).stderr


class Terminal:
    def __init__(self, start, *arguments):
        self.fd, inner = os.openpty()
        fcntl.ioctl(inner, termios.TIOCSWINSZ, struct.pack("4H", 40, 200, 0, 0))
        self.process = start(
            *[SNAG, "debug", *arguments],
            **{"stdin": inner, "stdout": inner, "stderr": inner},
            env={**os.environ, "HOME": os.getcwd(), "TERM": "xterm", "NO_COLOR": "1", "LC_ALL": "C.UTF-8"},
            preexec_fn=lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0),
        )
        os.close(inner)
        self.unread = b""
        self.command("")

    def expect(self, pattern):
        while not (found := re.search(pattern.encode(), self.unread, re.S)):
            assert select.select([self.fd], [], [], TIMEOUT)[0], f"no {pattern!r} in {self.unread!r}"
            self.unread += os.read(self.fd, 4096)
        self.unread = self.unread[found.end():]

    def type(self, keys, answer):
        os.write(self.fd, keys.encode())
        self.expect(answer)

    def command(self, keys, answer=""):
        self.type(keys, rf"{answer}.*\(snag\) ")
        self.wait_for_mode(editing=True)

    def wait_for_mode(self, editing):
        """Keys mean other things to the kernel while a line is edited, and the mode can change after the echo."""
        wait_until(lambda: bool(termios.tcgetattr(self.fd)[3] & termios.ICANON) != editing, "the terminal's mode")

    def leave(self, keys):
        os.write(self.fd, keys.encode())
        self.process.finish()
        os.close(self.fd)


def test_at_a_terminal(start, target, shop):
    arguments = target("-p", shop.pid)
    terminal = Terminal(start, *arguments)
    terminal.command("bre\tpric\t\n", "Breakpoint 1: price")
    shop.send("order 3")
    terminal.expect("1 thread waits at a breakpoint")
    terminal.command("cont\n", r"hit breakpoint 1: price\(")
    terminal.command(f"until {line_of('price begins') + 1}\n", "double weight")
    terminal.command("next\n", r"for \(int i")
    terminal.command("\n", "in the loop")
    terminal.command('print order->item == "té"\n', '"té" = (0|false)')
    terminal.command("print count\n", "count = 3")
    terminal.type("half a line", "half a line")
    terminal.command("\x03", r"\n")
    terminal.command("\x1b[A\n", "count = 3")
    terminal.type("continue\n", "continue")
    assert shop.read_line() == "total 33"
    terminal.command("\x03", "is suspended")
    terminal.leave("\x04")
    shop.send("order 1")
    assert shop.read_line() == "total 11"

    again = Terminal(start, *arguments)
    again.type("\x1b[A", "continue")
    again.leave("\x15quit\n")


def test_ctrl_c_does_not_reach_a_launched_command(start, program):
    terminal = Terminal(start, "--", program)
    terminal.type("continue\n", "open")
    terminal.type("order 1\n", "total 11")
    terminal.command("\x03", "is suspended")
    terminal.type("continue\n", r"continue\r?\n")
    terminal.wait_for_mode(editing=False)
    terminal.command("exit 0\n", "exited with status 0")
    terminal.leave("quit\n")


def test_quit_never_starts_a_command_that_waits(program):
    assert snag("debug", "--", program, "order 1", input="quit\n").stdout == ""
