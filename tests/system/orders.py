"""Fixtures around tests/fixtures/orders.c, the program on which the debugger's three front ends are tested."""

import pytest
from harness import FIXTURES, line_with

SOURCE = FIXTURES / "orders.c"


def line_of(comment):
    return line_with(f"/* {comment} */", SOURCE)


@pytest.fixture
def program(build, bpf):
    return build("orders.c", "-g", "-O0")


@pytest.fixture
def plugin(build):
    return build("orders_plugin.c", "-g", "-shared", "-fPIC", name="libplugin.so")


@pytest.fixture
def shop(start, program):
    """The program, running and waiting for a line."""
    process = start(program)
    assert process.read_line() == "open"
    return process
