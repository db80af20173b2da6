"""What /proc says of the threads of a process under test."""

from contextlib import suppress
from pathlib import Path

from harness import wait_until

# The numbers of system calls on x86-64.
READ, POLL, FUTEX, EPOLL_WAIT, PPOLL, EPOLL_PWAIT = 0, 7, 202, 232, 271, 281


def tids(pid):
    return sorted(int(path.name) for path in Path(f"/proc/{pid}/task").iterdir())


def status(tid, field):
    lines = Path(f"/proc/{tid}/status").read_text().splitlines()
    return next(line.split()[1] for line in lines if line.startswith(f"{field}:"))


def wait_for_state(tid, letter):
    """The letter is that of ps: S for asleep, T for stopped, t for stopped by a tracer, Z for ended, and so on."""
    wait_until(lambda: status(tid, "State") == letter, f"thread {tid} to be in state {letter}")


def is_untouched(pid):
    """Whether no thread is traced or stopped."""
    for tid in tids(pid):
        with suppress(FileNotFoundError, ProcessLookupError):
            if status(tid, "TracerPid") != "0" or status(tid, "State") in "tT":
                return False
    return True


def reads_input(tid):
    """Whether the thread waits in a read() of its stdin."""
    return Path(f"/proc/{tid}/syscall").read_text().startswith("0 0x0 ")


def wait_in_system_call(tid, *numbers):
    def is_there():
        return status(tid, "State") == "S" and Path(f"/proc/{tid}/syscall").read_text().split()[0] in map(str, numbers)

    wait_until(is_there, f"thread {tid} to wait in system call {numbers}")


def wait_until_traced(pid):
    wait_until(lambda: "TracerPid:\t0\n" not in Path(f"/proc/{pid}/status").read_text(), "ptrace")
