"""A real terminal for the tests: a tmux server of its own, with one window that runs a shell."""

import errno
import os
import re
import select
import shlex
import termios
import time

from harness import TIMEOUT, run, wait_until


def read_to_the_end(leader):
    """All that a pseudo-terminal is sent until its other end is closed, which shows as EIO. Closes this end too."""
    text = b""
    with open(leader, "rb", buffering=0) as terminal:
        while True:
            assert select.select([terminal], [], [], TIMEOUT)[0], f"timed out after {text[-200:]!r}"
            try:
                text += terminal.read(65536)
            except OSError as error:
                assert error.errno == errno.EIO
                return text


class Terminal:
    """The shell is dash: it has job control, and it never repairs the terminal's modes, which would hide a fault."""

    def __init__(self, start, columns=120, lines=30):
        environment = {**os.environ, "LANG": "C.UTF-8", "LC_ALL": "", "ENV": "", "NO_COLOR": ""}
        self.server = start("tmux", "-u", "-S", "tmux.socket", "-f", "/dev/null", "-D", env=environment)
        wait_until(lambda: self.tmux("list-sessions", status=None) is not None, "tmux")
        self.tmux("new-session", "-d", "-x", columns, "-y", lines, "env", "PS1=$ ", "dash", "-i")
        self.wait_for(r"^\$$")

    @staticmethod
    def tmux(*arguments, status=0):
        result = run("tmux", "-u", "-N", "-S", "tmux.socket", *arguments, status=status)
        return None if result.returncode else result.stdout

    def fact(self, *names):
        return self.tmux("display-message", "-p", " ".join(f"#{{{name}}}" for name in names)).strip()

    def on_device(self, function, *arguments):
        device = os.open(self.fact("pane_tty"), os.O_RDONLY | os.O_NOCTTY)
        try:
            return function(device, *arguments)
        finally:
            os.close(device)

    def state(self):
        """All that a program with a screen must put back."""
        return self.on_device(termios.tcgetattr), self.fact("alternate_on", "cursor_flag", "keypad_cursor_flag")

    def press(self, *keys):
        self.tmux("send-keys", *keys)

    def enter(self, *command):
        self.tmux("send-keys", "-l", shlex.join(map(str, command)) + "; echo status $?\n")

    def resize(self, columns, lines):
        self.tmux("resize-window", "-x", columns, "-y", lines)

    def wait_for(self, pattern):
        """Gives the screen, once it has a match and holds still."""
        deadline, before = time.monotonic() + TIMEOUT, None
        while True:
            screen = self.tmux("capture-pane", "-p")
            if screen == before and re.search(pattern, screen, re.M):
                return screen
            assert time.monotonic() < deadline, f"no {pattern!r} on this screen:\n{screen}"
            before = screen
            time.sleep(0.01)
