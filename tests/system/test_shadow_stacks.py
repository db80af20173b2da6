"""The kernel's emulation of a probed call can skip the shadow stack, so no call is probed in a process that has one.

Few machines have them. A file mounted over the target's status, for snag alone, says that this one does.
"""

import re
from pathlib import Path

import pytest
from harness import SNAG, counts, run
from puppets import code_of
from stop_client import Debugger

CALL_OPCODE, CALL_LENGTH = 0xE8, 5


@pytest.fixture
def snag_on(start, bpf):
    def start_snag(target, features, *arguments):
        status = Path(f"/proc/{target.pid}/task/{target.pid}/status")
        lines = [line for line in status.read_text().splitlines() if not line.startswith("x86_Thread_features")]
        Path("status").write_text("\n".join([*lines, f"x86_Thread_features:\t{features}\n"]))
        mounting = f'mount --bind status {status} && exec "$@"'
        return start("unshare", "--mount", "sh", "-c", mounting, "sh", SNAG, *arguments, "-p", target.pid)

    return start_snag


@pytest.mark.parametrize("features", ["", "shstk wrss"])
def test_a_probe_is_not_moved_onto_a_call(puppet, snag_on, features):
    target = puppet()
    untouched = code_of(target.pid)
    tracer = snag_on(target, features, "trace", "--count", "--json", "nap").wait_for_error_text("attached")
    (replaced,) = [old for old, new in zip(untouched, code_of(target.pid)) if old != new]
    target.order("nap", 1)
    assert counts(tracer.interrupt().stdout) == {"nap": 1}
    assert (replaced == CALL_OPCODE) == (not features)


@pytest.mark.parametrize("features", ["", "shstk"])
def test_a_step_puts_no_trap_on_a_call(puppet, puppet_program, snag_on, features):
    listing = run("objdump", "--disassemble=nap", puppet_program).stdout
    entry, call = (int(re.search(pattern, listing)[1], 16) for pattern in [r"(\w+) <nap>:", r"(\w+):\s+e8 "])
    target = puppet()
    snag_on(target, features, "serve", "--socket", "snag.sock").wait_for_error_text("listening")
    with Debugger("snag.sock") as debugger:
        debugger.add("nap")
        target.process.send("nap 1")
        debugger.hit()
        call_address = debugger.top.address - entry + call
        debugger.step("ToAddress", address=call_address)
        assert debugger.top.address == call_address + (CALL_LENGTH if features else 0)
        debugger.step("Out")
        assert debugger.top.function == "obey"
        debugger.resume()
    assert target.process.read_line() == "0"
