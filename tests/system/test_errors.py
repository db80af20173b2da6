"""Bad input: one line that names the cause, and nothing started."""

import os
import shutil
import tempfile

import pytest
from harness import SNAG, events, run, snag

UNUSED_PID = 2**22 + 1
MARKS_THAT_IT_RAN = ["--", "sh", "-c", "echo > ran"]


def assert_one_line(result, *words):
    assert result.stdout == "" and len(result.stderr.splitlines()) == 1, result.stderr
    assert all(word in result.stderr for word in words), result.stderr


@pytest.mark.parametrize(
    "arguments, words",
    [
        (["frobnicate"], ["unknown command"]),
        (["trace", "-p", "1"], ["no probe"]),
        (["trace", "f"], ["no target"]),
        (["trace", "f", "--"], ["must follow"]),
        (["trace", "f", "-p", "abc"], ["--pid", "abc"]),
        (["trace", "f", "-p"], ["must follow", "-p"]),
        (["trace", "f", "--frob"], ["unknown option --frob"]),
        (["trace", "f", "-d", "-1", "--", "true"], ["seconds"]),
        (["trace", "f", "--buffer", "8X", "--", "true"], ["size"]),
        (["trace", "f", "--count", "--stack", "--", "true"], ["record -e"]),
        (["record", "true"], ["after --"]),
        (["record", "-F", "0", "--", "true"], ["--frequency"]),
        (["record", "--weight", "arg0", "--", "true"], ["-e PROBE"]),
    ],
)
def test_wrong_usage(arguments, words):
    assert_one_line(snag(*arguments, status=2), *words)


@pytest.mark.parametrize(
    "arguments, words",
    [
        (["trace", "f", "-p", UNUSED_PID], ["no such process", str(UNUSED_PID)]),
        (["record", "-t", UNUSED_PID], ["no such thread"]),
        (["record", "--", "./absent"], ["cannot run ./absent", "No such file"]),
        (["record", "--cgroup", "/snag-test-absent"], ["snag-test-absent"]),
        (["record", "-o", "absent/out", *MARKS_THAT_IT_RAN], ["absent/out"]),
        (["trace", "f", "-o", ".", *MARKS_THAT_IT_RAN], ["directory"]),
        (["trace", "/etc/passwd:f", *MARKS_THAT_IT_RAN], ["not an ELF file"]),
        (["trace", "libc:maloc", *MARKS_THAT_IT_RAN], ["maloc", "nearest", "malloc"]),
        (["trace", "libabsent:f", "--", "true"], ["never resolved", "libabsent"]),
        (["trace", "push_contxt", "--", "bash", "-c", ":"], ["push_contxt", "push_context"]),
        (["record", "--user", "no-such-user", *MARKS_THAT_IT_RAN], ["no such user"]),
    ],
)
def test_failures(bpf, arguments, words):
    assert_one_line(snag(*arguments, status=1), *words)
    assert not os.path.exists("ran") and not os.path.exists("snag.data")


def test_no_such_function_in_a_running_process(bpf, puppet):
    assert_one_line(snag("trace", "call_wrok", "-p", puppet().pid, status=1), "call_wrok", "call_work")


def test_not_root():
    with tempfile.TemporaryDirectory() as folder:
        os.chmod(folder, 0o755)
        as_nobody = {"user": "nobody"} if os.geteuid() == 0 else {}
        result = run(shutil.copy(SNAG, folder), "trace", "f", "--", "true", status=1, cwd=folder, **as_nobody)
    assert_one_line(result, "not root", "sudo")


def test_a_32_bit_target(bpf, tmp_path):
    (tmp_path / "small.s").write_text(".globl _start\n_start: mov $1, %eax\nxor %ebx, %ebx\nint $0x80\n")
    run("gcc", "-m32", "-nostdlib", "-static", "small.s", "-o", "small")
    assert_one_line(snag("trace", "./small:_start", "--", "true", status=1), "32-bit")
    assert_one_line(snag("record", "--", "./small", status=1), "32-bit")


def test_check_reports_each_ability(bpf):
    checks = {check["name"]: check["ok"] for check in events(snag("check", "--json").stdout)}
    assert checks["bpf"] and checks["uprobes"] and "uprobe_multi" in checks
    assert "uprobe_multi          no" in snag("check", env={**os.environ, "SNAG_NO_UPROBE_MULTI": "1"}).stdout
