"""For `make test-static-node`. Only a node that has all its code in one program can move that to large pages."""

import os
from pathlib import Path

import pytest
from harness import SNAG, snag


@pytest.mark.parametrize("probe", ["uv_*", "v8::internal::*", "Builtins_*", "Builtins_RegExpInterpreterTrampoline"])
def test_the_code_that_node_has_moved_is_that_of_its_file(start, bpf, probe):
    script = 'console.log(process.pid); require("fs").readFileSync(0)'
    node = ["node", "--use-largepages=on", "-e", script]
    tracer = start(SNAG, "trace", "--count", "-o", "out", f"node:{probe}", "--", *node)
    pid = int(tracer.read_line())
    rows = [line.split() for line in Path(f"/proc/{pid}/maps").read_text().splitlines()]
    base = int(rows[0][0].split("-")[0], 16)
    moved = next(row for row in rows if (row[1], row[4]) == ("r-xp", "0"))
    start, end = (int(address, 16) for address in moved[0].split("-"))
    with open(f"/proc/{pid}/mem", "rb") as memory, open(f"/proc/{pid}/exe", "rb") as file:
        is_equal = os.pread(memory.fileno(), end - start, start) == os.pread(file.fileno(), end - start, start - base)
    assert is_equal and end - start > 1 << 20
    assert "counts are incomplete" in tracer.finish().stderr


def test_a_node_that_has_moved_its_code_already_is_refused(start_ready):
    node = start_ready("node", "--use-largepages=on", "-e", 'console.log("ready"); require("fs").readFileSync(0)')
    result = snag("trace", "--count", "-d", 0.1, "uv_fs_stat", "-p", node.pid, status=1)
    assert "runs a copy of that code of node" in result.stderr and not result.stdout
