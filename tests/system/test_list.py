"""snag list, which needs no BPF."""

import os
import shutil
from pathlib import Path

import pytest
from harness import SNAG, events, run, snag


def listed(*arguments):
    return events(snag("list", "--json", *arguments).stdout)


def by_name(*arguments):
    return {row["function"]: row for row in listed(*arguments)}


def test_signatures_and_addresses(build):
    program = build("probes/returns.c", "-g", "-O2")
    rows = by_name(program)
    assert rows["tail_to_library"]["signature"] == "long int tail_to_library(const char *text)"
    symbols = {words[2]: int(words[0], 16) for words in map(str.split, run("nm", program).stdout.splitlines())
               if words[1] in "tT"}
    assert {row["symbol"]: int(row["address"], 16) for row in rows.values()} == {
        name: address for name, address in symbols.items() if ".cold" not in name
    }


def test_costs_and_refusals(edges):
    lines = snag("list", edges).stdout.splitlines()
    costs = {line.split()[1]: line.split()[0] for line in lines}
    assert costs["edges:after_landing_pad"] == "cheap"
    assert costs["edges:changes_argument"] == "count"
    assert costs["edges:faults_first"] == "slow"
    assert costs["edges:starts_with_syscall"] == "refused"
    assert "a system call" in by_name(edges, "starts_with_*")["starts_with_syscall"]["refused"]


def test_overloads_without_debug_information(build):
    rows = listed(build("probes/names.cc", "-O1"), "ns::twice")
    assert {row["signature"] for row in rows} == {"ns::twice(int)", "ns::twice(char*)", "ns::twice(char const*)"}


def test_a_cold_part_is_no_function(build):
    (row,) = listed(build("probes/returns.c", "-g", "-O2"), "has_cold_part.cold")
    assert "cold part" in row["refused"]


def test_usdt_probes_agree_with_readelf():
    python = os.path.realpath("/usr/bin/python3")
    notes = run("readelf", "-n", python).stdout.splitlines()
    names = sorted(f"python:{line.split()[1]}" for line in notes if line.strip().startswith("Name:"))
    assert names and sorted(row["function"] for row in listed(python, "usdt:*")) == names
    assert "usdt:python3" in snag("list", python, "gc__st*").stdout


def test_inlined_copies():
    rows = listed("/usr/bin/python3", "PyNumber_Divmod")
    assert [row["inlined_sites"] > 0 for row in rows] == [False, True]


def test_a_command_is_listed_with_its_libraries_and_not_run():
    rows = listed("libc:str[ln]*", "--", "touch", "ran")
    implementations = [row for row in rows if row["function"] == "strlen"]
    assert len(implementations) > 1 and {row["module"] for row in rows} == {"libc.so.6"}
    assert not Path("ran").exists()
    assert "vDSO" in by_name("gettimeofday", "--", "true")["gettimeofday"]["refused"]


def test_a_process_whose_file_is_gone(start, tmp_path):
    copy = shutil.copy("/usr/bin/bash", tmp_path / "gone")
    target = start(copy, "-c", "echo ready; read")
    assert target.read_line() == "ready"
    os.unlink(copy)
    assert [row["module"] for row in listed("-p", target.pid, "push_context")] == ["gone"]


def test_hostile_names_stay_text(edges):
    run("objcopy", "--redefine-sym", 'after_sub=a\x1b[2J\n"\udcff', edges, "renamed")
    assert "renamed:a\\x1b[2J\\n" in snag("list", "renamed").stdout
    assert 'a\x1b[2J\n"\ufffd' in by_name("renamed")


@pytest.mark.parametrize(
    "arguments, status, cause",
    [
        ([], 2, "name a file"),
        (["/usr/bin/bash", "a", "b"], 2, "one pattern"),
        (["/usr/bin/bash", "a:b:c"], 2, "too many parts"),
        (["/usr/bin/bash", "push_contxet"], 1, "push_context"),
        (["/etc/passwd"], 1, "ELF"),
        (["/tmp"], 1, "not a regular file"),
        (["missing"], 1, "No such file"),
        (["--", "no-such-command"], 1, "PATH"),
    ],
)
def test_mistakes(arguments, status, cause):
    result = snag("list", *arguments, status=status)
    assert cause in result.stderr and result.stderr.count("\n") == 1 and not result.stdout


def test_a_closed_pipe_is_quiet():
    result = run("bash", "-o", "pipefail", "-c", f"'{SNAG}' list /usr/bin/python3 | head -1")
    assert result.stdout.count("\n") == 1 and not result.stderr
