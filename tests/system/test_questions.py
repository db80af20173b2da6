"""--print, --by, --sum, --hist=EXPR, --until, --interval and --limit, held against values that the tests compute."""

import collections
import fcntl
import os
import pty
import re
import shutil
import struct
import termios
from pathlib import Path

import pytest
from harness import PLAIN_SNAG, SNAG, events, folded, line_with, run, snag
from terminal import read_to_the_end

pytestmark = pytest.mark.usefixtures("bpf")
ITEMS = ["rope", "", "a\tb\033[2J\ufffd", "/api/cart", "/api/pay"]
ROUNDS = range(1000)


@pytest.fixture
def shop(build):
    return build("questions/shop.c", "-O2", "-g")


@pytest.fixture
def ask(shop):
    def trace(*arguments, mode="usual", rounds=len(ROUNDS), threads=1, **options):
        return snag("trace", *arguments, "--", shop, mode, rounds, threads, **options)

    return trace


def totals(result):
    return [event for event in events(result.stdout) if event["event"] in ("count", "histogram")]


def by_key(result, *fields):
    found = {tuple(row["key"]): tuple(row[field] for field in fields) if fields else row["count"]
             for row in totals(result)}
    assert len(found) == len(totals(result))
    return found


def troubles(result):
    return events(result.stdout, "summary")[0].get("troubles", {})


def signed_amount(i):
    return -(2**63) + i if i % 2 else (i % 7 - 3) * i


def assert_buckets_hold(row, values):
    for bucket in row["buckets"]:
        assert bucket["count"] == sum(bucket["low"] <= value < bucket["high"] for value in values)
    assert sum(bucket["count"] for bucket in row["buckets"]) == row["count"] == len(values)
    assert (row["sum"], row["min"], row["max"]) == (sum(values), min(values), max(values))


def test_print_names_its_values(ask):
    printed = "order->item,twice=number*2,*order->parts@3,str(item, 2),bytes(item, 2),len(item),round_of_thread,$rdi"
    calls = events(ask("--json", "--print", printed, "--print", "caller,function",
                       "sell if number == 3").stdout, "call")
    assert [call["args"] for call in calls] == [{
        "order->item": "/api/cart", "twice": 6, "*order->parts@3": [1, 2, 3], "str(item, 2)": "/a",
        "bytes(item, 2)": "2f61", "len(item)": 9, "round_of_thread": 3, "$rdi": 3, "caller": "work",
        "function": "sell"}]


def test_print_shows_at_the_return_what_is_known_only_then(ask):
    shown = events(ask("--json", "--print", "number,errno,more=retval+number", "sell", rounds=6).stdout)
    assert [event["args"] for event in shown if event["event"] == "call"] == [{"number": i} for i in range(6)]
    assert [(event["args"], event["value"]) for event in shown if event["event"] == "return"] == [
        ({"number": i, "errno": i % 3, "more": i % 4 - 1 + i}, i % 4 - 1) for i in range(6)]


def test_a_pointer_to_a_struct_shows_its_address(ask):
    [call] = events(ask("--json", "--print", "order,at=(void*)order", "sell", rounds=1).stdout, "call")
    assert call["addresses"] == {"order": call["args"]["at"]} and call["args"]["order"]["item"] == "rope"
    assert re.search(r"order=0x\w+ {id = 0,", ask("sell", rounds=1).stdout)


KEYS = {
    "a string": ("item", lambda i: (ITEMS[i % 5],)),
    "a register and a string": ("(unsigned char)number,item", lambda i: (i % 256, ITEMS[i % 5])),
    "members": ("order->size,order->item,order->parts[2]",
                lambda i: (["SMALL", "LARGE"][i % 2], ITEMS[i % 5], i % 100)),
    "the return": ("retval,errno,item", lambda i: (i % 4 - 1, i % 3, ITEMS[i % 5])),
    "a glob": ('item ~ "/api/*"', lambda i: (int(i % 5 > 2),)),
    "a thread's variable": ("round_of_thread % 7,comm", lambda i: (i % 7, "shop")),
}


@pytest.mark.parametrize("name", KEYS)
def test_sums_by_key(ask, name):
    text, key_of = KEYS[name]
    groups = collections.defaultdict(list)
    for i in [*ROUNDS] * 4:
        groups[key_of(i)].append(i)
    result = ask("--json", "--sum", "number", "--by", text, "sell", threads=4)
    assert by_key(result, "count", "sum", "min", "max") == {
        key: (len(values), sum(values), min(values), max(values)) for key, values in groups.items()}
    assert [row["sum"] for row in totals(result)] == sorted(map(sum, groups.values()), reverse=True)
    assert not troubles(result)


@pytest.mark.parametrize("amount, value_of", [("signed_amount", signed_amount), ("amount", lambda i: 2**64 - 1 - i),
                                              ("(signed char)amount + 0", lambda i: (127 - i) % 256 - 128)])
def test_histograms_and_sums_are_exact_at_the_ends_of_64_bits(ask, amount, value_of):
    [row] = totals(ask("--json", f"--hist={amount}", "-w", "data", "weigh"))
    assert_buckets_hold(row, [value_of(i) for i in ROUNDS])
    assert totals(snag("report", "--format", "json", "data")) == [row]
    bars = re.findall(r" \.\. +\S+ +(\d+)", snag("report", "data").stdout)
    assert sum(map(int, bars)) == len(ROUNDS)


def test_bytes_by_caller(ask):
    found = by_key(ask("--json", "--sum", "arg0", "--by", "caller", "libc:malloc"), "count", "sum")
    assert found["allocate_small",] == (2000, 32000) and found["allocate_large",] == (1000, sum(ROUNDS) + 1000000)


def test_a_caller_without_a_name_goes_by_its_start(shop):
    start = re.search(r"0*(\w+) t allocate_small", run("nm", shop).stdout)[1]
    run("strip", "-o", "bare", shop)
    result = snag("trace", "--json", "--by", "caller", "libc:malloc", "--", "./bare", "usual", 10)
    assert by_key(result)[f"bare+0x{start}",] == 20


def test_the_cgroup_as_a_key(ask):
    own = re.search(r"^0::(.*)", Path("/proc/self/cgroup").read_text(), re.M)[1]
    assert by_key(ask("--json", "--by", "cgroup", "sell")) == {(own,): 1000}


def test_globals_of_other_modules(ask, shop, start_ready, attach):
    [row] = totals(ask("--json", "--count", "libc:pthread_mutex_lock if arg0 == &stats_lock"))
    assert row["count"] == 100
    named = "(char*)program_invocation_short_name"
    assert by_key(ask("--json", "--by", named, "shop:sell")) == {("shop",): 1000}
    target = start_ready(shop, "usual", 30)
    tracer = attach("trace", "--json", "--by", f"errno,{named}", "sell", "-p", target.pid)
    target.finish()
    assert by_key(tracer.finish()) == {(errno, "shop"): 10 for errno in range(3)}


@pytest.mark.parametrize("flags, compiler", [(["-static"], "gcc"), ([], "musl-gcc")])
def test_errno_of_other_c_libraries(build, flags, compiler):
    program = build("questions/shop.c", "-O2", "-g", "-idirafter", "/usr/include/x86_64-linux-gnu", *flags,
                    "-Wno-attributes", compiler=compiler)
    result = snag("trace", "--json", "--by", "errno", "sell", "--", program, "usual", 30)
    assert by_key(result) == {(errno,): 10 for errno in range(3)}


def test_spans_by_key_and_those_that_never_end(ask):
    result = ask("--json", "--hist", "usdt:shop:begin", "--until", "usdt:shop:end", "--by", "(char*)arg0", threads=3)
    assert by_key(result) == {(item,): 300 if item == "rope" else 600 for item in ITEMS}
    assert all(0 < row["min"] <= row["max"] < row["max_ns"] and row["sum"] == row["total_ns"] for row in totals(result))
    assert troubles(result) == {"spans whose end did not come": 300}


def test_spans_are_logged_like_calls(ask):
    line = line_with("allocate_large(i)", "questions/shop.c")
    result = ask("--json", "--print", "item,slow=duration>0", "sell if number % 2",
                 "--until", f"shop.c:{line}", rounds=4)
    assert [(event["event"], event["args"]) for event in events(result.stdout)[:-1]] == [
        pair for i in (1, 3) for pair in [("call", {"item": ITEMS[i]}), ("return", {"item": ITEMS[i], "slow": 1})]]


def test_spans_are_matched_across_threads(ask):
    result = ask("--json", "--sum", "duration", "opened", "--until", "closed", "--match", "id,arg1", mode="handed")
    [row] = totals(result)
    assert row["count"] == 999 and row["min"] >= 20_000_000 and troubles(result) == {"spans whose end did not come": 1}
    assert totals(ask("--json", "--count", "opened", "--until", "closed", mode="handed"))[0]["count"] == 0


def test_the_time_between_calls(ask):
    assert totals(ask("--json", "--hist", "sell", "--until", "sell"))[0]["count"] == 999


def test_the_oldest_of_too_many_open_spans_make_room(ask):
    result = ask("--json", "--hist", "opened", "--until", "closed", "--match", "id", "--by", "id >= 199000",
                 mode="handed", rounds=200_000)
    found = by_key(result)
    assert found[1,] == 1000 and sum(found.values()) + sum(troubles(result).values()) == 200_000


@pytest.mark.parametrize("key", ["text", "text + 0 * number"], ids=["quick", "interpreted"])
def test_texts_that_are_long_endless_or_absent(ask, key):
    found = totals(ask("--json", "--by", key, "note", mode="awkward", rounds=1))
    assert {(row["key"][0], "cut" in row, "other" in row): row["count"] for row in found} == {
        ("x" * 256, True, False): 2, ("x" * 256, False, False): 1, ("xxxxx", False, False): 1, (None, False, False): 2,
        ("(other)", False, False): 1}


@pytest.mark.parametrize("key", ["number", "text"])
def test_a_million_keys_overflow_into_one_row_and_totals_stay_exact(shop, key):
    result = run("/usr/bin/time", "-f", "%M", "-o", "peak", PLAIN_SNAG, "trace", "--json", "--sum", "number",
                 "--by", key,
                 "note", "--", shop, "distinct", 1_000_000)
    *kept, other = totals(result)
    assert len(kept) >= 100_000 and all(row["count"] == 1 and str(row["sum"]) in str(row["key"]) for row in kept)
    assert other["key"] == ["(other)"] and other["other"] and other["count"] == 1_000_000 - len(kept)
    assert other["sum"] + sum(row["sum"] for row in kept) == sum(range(1_000_000))
    assert list(troubles(result).values()) == [other["count"]] and int(Path("peak").read_text()) < 100 << 10


@pytest.mark.parametrize("question", [["--count"], ["--hist=number", "--by", "text"], ["--hist", "--by", "caller"]])
def test_intervals_add_up_under_load(ask, question):
    rounds = 100_000
    result = ask("--json", "-w", "data", "--interval", 0.03, *question, "note", mode="few", rounds=rounds, threads=4)
    found = totals(result)
    times = sorted({(row["from_ns"], row["to_ns"]) for row in found})
    assert len(times) > 2 and all(earlier[1] <= later[0] for earlier, later in zip(times, times[1:]))
    assert sum(row["count"] for row in found) == 4 * rounds and not troubles(result)
    assert all(sum(bucket["count"] for bucket in row["buckets"]) == row["count"] for row in found if "buckets" in row)
    assert totals(snag("report", "--format", "json", "--intervals", "data")) == found
    added = snag("report", "--format", "json", "data", "data")
    if "text" in question:
        assert by_key(added, "count", "sum") == {(f"key {n}",): (16000, 16000 * n) for n in range(50)}
    else:
        assert [(row.get("key"), row["count"]) for row in totals(added)] == [
            (["work"] if "caller" in question else None, 8 * rounds)]
    halves = [totals(snag("report", "--format", "json", bound, 0.1, "data")) for bound in ("--from", "--to")]
    assert sum(row["count"] for half in halves for row in half) == 4 * rounds


def test_intervals_make_room_for_new_keys(ask):
    result = ask("--json", "--interval", 0.02, "--by", "text", "note if (number | 1) * (number | 1) * (number | 1)",
                 mode="distinct", rounds=200_000)
    named = {row["key"][0] for row in totals(result) if "other" not in row}
    assert len(named) > 140_000 and None not in named and sum(row["count"] for row in totals(result)) == 200_000


def test_limit_and_the_table(ask):
    result = ask("--json", "--sum", "number", "--by", "number % 10", "--limit", 2, "sell")
    assert by_key(result, "count", "sum", "min", "max") == {
        (9,): (100, 50400, 9, 999), (8,): (100, 50300, 8, 998), ("(other)",): (800, 398800, 0, 997)}
    assert ask("--sum", "number", "--by", "item", "--limit", 3, "-o", "table", "sell").stdout == "ready\n"
    assert Path("table").read_text().splitlines() == [
        "number of sell (shop):",
        "       CALLS     SUM  SHARE  MIN   MEAN  MAX  item",
        '         200  100300  20.1%    4  501.5  999  "/api/pay"',
        '         200  100100  20.0%    3  500.5  998  "/api/cart"',
        r'         200   99900  20.0%    2  499.5  997  "a\tb\x1b[2J\xff"',
        "         400  199200  39.9%    0    498  996  (other)",
    ]


def test_functions_that_were_not_called_share_a_line(ask):
    assert ask("--count", "--no-inlines", "shop:*e[dl]*", "-o", "table").stdout == "ready\n"
    assert re.search(r"\n +0  2 functions: closed, opened\n$", Path("table").read_text())


def test_report_keeps_two_probes_of_one_function_apart(ask):
    ask("--count", "-w", "data", "sell", "sell if number < 10", "shop:sell")
    found = totals(snag("report", "--format", "json", "data", "data"))
    assert [(row["count"], row.get("condition")) for row in found] == [(2000, None), (2000, None), (20, "number < 10")]


def test_keys_are_frames_in_a_profile(ask):
    ask("--by", "order->size", "-w", "data", "sell")
    stacks = {tuple(frames[-2:]): weight
              for frames, weight in folded(snag("report", "--format", "folded", "data").stdout)}
    assert stacks == {("sell", "order->size=SMALL"): 500, ("sell", "order->size=LARGE"): 500}


def test_a_terminal_gets_twenty_rows_and_intervals_in_place(shop, start):
    leader, follower = pty.openpty()
    fcntl.ioctl(follower, termios.TIOCSWINSZ, struct.pack("4H", 50, 100, 0, 0))
    tracer = start(SNAG, "trace", "--by", "text", "--interval", 0.05, "note", "--", shop, "few", 300_000,
                   stdout=follower)
    os.close(follower)
    tracer.send()
    screen = read_to_the_end(leader)
    tracer.finish()
    parts = re.split(r"\x1b\[(\d+)A\x1b\[J", screen.decode().replace("ready\r\n", ""))
    assert len(parts) > 4 and [table.count("\n") for table in parts[:-1:2]] == [int(up) for up in parts[1::2]]
    assert max(table.count('"key ') for table in parts[::2]) == 20 and "(other)" in screen.decode()


@pytest.mark.parametrize("arguments, status, reason", [
    (["--by", "*order", "sell"], 1, "name one of its members"),
    (["--sum", "*order", "sell"], 1, "struct order"),
    (["--by", "nothing", "sell"], 1, "nothing is named"),
    (["--by", "number,", "sell"], 2, "--by"),
    (["--by", "1,2,3,4,5", "sell"], 2, "at most 4"),
    (["--by", "item", "--print", "item", "sell"], 2, "totals take --by"),
    (["--by", "item", "--stack", "sell"], 2, "--by caller"),
    (["--sum", "number", "--hist", "sell"], 2, "one value"),
    (["--match", "number", "sell"], 2, "add --until"),
    (["--interval", "1", "sell"], 2, "is for totals"),
    (["--limit", "1", "sell"], 2, "rows of totals"),
    (["--by", "retval", "usdt:shop:begin"], 2, "is a point"),
    (["--by", "retval", "sell", "--until", "weigh"], 1, "a span has no result"),
    (["--hist", "sell", "--until", "shop:nowhere"], 1, "no function 'nowhere'"),
])
def test_refusals_come_before_the_command_runs(ask, arguments, status, reason):
    result = ask(*arguments, status=status)
    assert reason in result.stderr and "ready" not in result.stdout


def test_the_same_as_bpftrace(shop):
    program = shutil.copy(shop, "own")
    script = f"u:./{program}:sell {{ @n[arg0 % 7] = count(); @s[arg0 % 7] = sum(arg0); @h[arg0 % 7] = hist(arg0); }}"
    printed = run("bpftrace", "-f", "json", "-e", script, "-c", f"{os.path.abspath(program)} usual 1000 2").stdout
    theirs = {name: data for line in events(printed) if line["type"] in ("map", "hist")
              for name, data in line["data"].items()}
    ours = totals(snag("trace", "--json", "--hist=arg0", "--by", "arg0 % 7", "sell", "--", "./own", "usual", 1000, 2))
    assert len(ours) == len(theirs["@n"]) == 7
    for row in ours:
        key = str(row["key"][0])
        assert (row["count"], row["sum"]) == (theirs["@n"][key], theirs["@s"][key])
        for bar in theirs["@h"][key]:
            assert bar["count"] == sum(b["count"] for b in row["buckets"] if bar["min"] <= b["low"] <= bar["max"])
