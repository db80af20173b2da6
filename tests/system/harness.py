"""Building fixtures, starting targets and running snag, for the system tests."""

import json
import os
import select
import signal
import subprocess
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
FIXTURES = ROOT / "tests" / "fixtures"
SNAG = os.environ.get("SNAG", str(ROOT / "build" / "snag"))
# For measuring memory and work, which the sanitizers would distort.
PLAIN_SNAG = SNAG.replace("/sanitized/", "/")
TIMEOUT = float(os.environ.get("SNAG_TEST_TIMEOUT", "90"))
# For the tests that generate programs.
SEED = int(os.environ.get("SNAG_TEST_SEED", "1"))
NOBODY = 65534


def run(*command, status=0, **options):
    """Runs a command to its end. `status` is what it must exit with, or None for anything."""
    options.setdefault("timeout", TIMEOUT)
    options.setdefault("text", True)
    if "input" not in options:
        options.setdefault("stdin", subprocess.DEVNULL)
    result = subprocess.run([str(word) for word in command], capture_output=True, **options)
    assert status is None or result.returncode == status, f"exit {result.returncode}: {result.stderr}"
    return result


def snag(*arguments, **options):
    return run(SNAG, *arguments, **options)


def make(*arguments):
    """Makes something in the source tree, where tests that run side by side must take turns."""
    environment = {name: value for name, value in os.environ.items() if not name.startswith("MAKE")}
    return run("flock", "--close", ROOT / "Makefile", "make", "-C", ROOT, *arguments, env=environment, timeout=600)


def events(text, kind=None):
    """The JSON lines of an output, all or of one kind."""
    parsed = [json.loads(line) for line in text.splitlines() if line.startswith("{")]
    return [event for event in parsed if kind is None or event["event"] == kind]


def counts(text):
    totals = {}
    for event in events(text, "count"):
        totals[event["function"]] = totals.get(event["function"], 0) + event["count"]
    return totals


def values(result):
    """What snag debug --json has printed, as (name, value) pairs."""
    return [(event["name"], event["value"]) for event in events(result.stdout, "value")]


def executing(*commands):
    """The options that make snag debug run these commands."""
    return [word for command in commands for word in ("-x", command)]


def functions(event):
    return [frame["function"] for frame in event["stack"]]


def folded(text):
    """Folded stacks as (frames, weight) pairs."""
    pairs = (line.rsplit(" ", 1) for line in text.splitlines())
    return [(stack.split(";"), int(weight)) for stack, weight in pairs]


def line_with(mark, source):
    """The number of the first line of a file of tests/fixtures that has that text."""
    return next(number for number, line in enumerate((FIXTURES / source).read_text().splitlines(), 1) if mark in line)


def wait_until(condition, what):
    deadline = time.monotonic() + TIMEOUT
    while not condition():
        assert time.monotonic() < deadline, f"timed out waiting for {what}"
        time.sleep(0.01)


class Process:
    """A command in the background, in a process group of its own, with pipes on all three streams."""

    def __init__(self, *command, **options):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        self.popen = subprocess.Popen(
            [str(word) for word in command], bufsize=0, start_new_session=True, **{**pipes, **options}
        )
        self.pid = self.popen.pid
        self.early_errors = ""

    @staticmethod
    def _line(stream):
        line = b""
        while not line.endswith(b"\n"):
            assert select.select([stream], [], [], TIMEOUT)[0], f"timed out after {line!r}"
            byte = stream.read(1)
            if not byte:
                break
            line += byte
        return line.decode(errors="replace")

    def read_line(self):
        return self._line(self.popen.stdout).rstrip("\n")

    def send(self, line=""):
        self.popen.stdin.write(f"{line}\n".encode())

    def wait_for_error_text(self, text):
        while text not in self.early_errors:
            line = self._line(self.popen.stderr)
            assert line, f"ended without saying {text!r}: {self.early_errors}"
            self.early_errors += line
        return self

    def finish(self, status=0, send_signal=None):
        """Closes its input, waits for its end, and gives the rest of its output."""
        if send_signal:
            self.popen.send_signal(send_signal)
        out, errors = (part.decode() if part else "" for part in self.popen.communicate(timeout=TIMEOUT))
        result = subprocess.CompletedProcess(self.popen.args, self.popen.returncode, out, self.early_errors + errors)
        assert status is None or result.returncode == status, f"exit {result.returncode}: {result.stderr}"
        return result

    def interrupt(self, status=0):
        return self.finish(status, signal.SIGINT)

    def kill(self):
        try:
            # Once it has been waited for, its id may be reused. If a process has that id now, the group is not ours.
            if self.popen.returncode is None or not os.path.exists(f"/proc/{self.pid}"):
                os.killpg(self.pid, signal.SIGKILL)
        except ProcessLookupError:
            pass
        self.popen.wait()
        for stream in (self.popen.stdin, self.popen.stdout, self.popen.stderr):
            if stream:
                stream.close()


def is_supported(ability, **options):
    """Whether snag check says that the kernel has this ability. A name that it does not list is an error."""
    return {check["name"]: check["ok"] for check in events(snag("check", "--json", **options).stdout)}[ability]
