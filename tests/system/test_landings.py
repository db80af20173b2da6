"""A busy function's returns move from its `ret`s to its callers and back, and none is lost or made up on the way."""

import os
import shutil
from collections import Counter

import pytest
from harness import events, is_supported, run, snag, wait_until
from puppets import paused

pytestmark = pytest.mark.usefixtures("bpf")
MODES = {"hist": ["--hist"], "sum": ["--sum", "retval"], "log": ["-r"], "following": ["-f", "--sum", "retval"]}
each_mode = pytest.mark.parametrize("mode", MODES.values(), ids=MODES)


class Traced:
    def __init__(self, target, tracer, mode):
        self.target, self.tracer, self.mode = target, tracer, mode

    def order(self, line):
        """Has the target obey the line, and gives whether the `ret` of busy() then has a probe."""
        self.target.send(line)
        self.calls, self.returns, self.sum, has_probe = map(int, self.target.read_line().split())
        return bool(has_probe)

    def repeat_until(self, line, has_probe):
        wait_until(lambda: self.order(line) == has_probe, "the returns to move")

    def check(self):
        self.target.finish()
        errors = self.tracer.finish().stderr
        found = events(open("out").read())
        assert found[-1]["lost"] == 0 and self.calls > 4000, errors
        if self.mode == ["-r"]:
            ends = [event for event in found if event["event"] == "return"]
            assert Counter(end["how"] for end in ends) == +Counter(returned=self.returns,
                                                                   unwound=self.calls - self.returns)
            assert sum(end["value"] or 0 for end in ends) == self.sum
        elif self.mode == ["--hist"]:
            assert sum(bucket["count"] for bucket in found[0]["buckets"]) == self.returns
        else:
            assert (found[0]["count"], found[0]["sum"]) == (self.returns, self.sum)


@pytest.fixture
def traced(build, start_ready, attach):
    def begin(mode):
        # A copy, since -f probes every process that runs the file. Emulation is turned off, since no return moves
        # where BPF can carry out a `ret` itself.
        target = start_ready(shutil.copy(build("probes/landings.c", "-O2", "-g", "-pthread"), "./landings"))
        tracer = attach("trace", "--json", "-o", "out", *mode, "landings:busy", "-p", target.pid,
                        env={**os.environ, "SNAG_NO_EMULATION": "1"})
        return Traced(target, tracer, mode)

    if not is_supported("uprobe_multi"):
        pytest.skip("returns move only with uprobe_multi")
    return begin


@each_mode
def test_a_call_under_way_and_a_later_caller_are_both_seen(traced, mode):
    busy = traced(mode)
    assert busy.order("block")
    busy.repeat_until("directly", has_probe=False)
    assert not busy.order("release") and not busy.order("elsewhere")
    busy.check()


@each_mode
def test_a_call_that_was_unwound_does_not_take_the_end_of_another_function(traced, mode):
    busy = traced(mode)
    busy.repeat_until("pointer", has_probe=False)
    assert not any(busy.order("pointer") for _ in range(3))
    busy.check()


@each_mode
def test_a_caller_in_another_file_brings_the_exits_back(traced, mode):
    busy = traced(mode)
    busy.repeat_until("directly", has_probe=False)
    assert busy.order("library") and busy.order("directly")
    busy.check()


def test_a_landing_that_others_pass_far_more_often_brings_the_exits_back(traced):
    busy = traced(MODES["sum"])
    busy.repeat_until("pointer", has_probe=False)
    busy.repeat_until("others", has_probe=True)
    busy.order("pointer")
    busy.check()


def test_while_snag_is_paused_a_new_caller_runs_on_and_is_counted_as_lost(traced):
    busy = traced(MODES["sum"])
    busy.repeat_until("directly", has_probe=False)
    with paused(busy.tracer):
        busy.order("directly")
        busy.order("elsewhere")
    busy.target.finish()
    assert "did not answer in time: 2000" in busy.tracer.finish().stderr
    assert events(open("out").read(), "count")[0]["count"] == busy.returns - 2000


def test_a_new_caller_does_not_wait_for_the_events_before_it(traced):
    busy = traced(["-r", "--buffer", "512M", "-o", "/dev/null"])
    busy.repeat_until("directly", has_probe=False)
    with paused(busy.tracer):
        for _ in range(250):
            busy.order("directly")
    busy.order("elsewhere")
    busy.target.finish()
    assert f"{busy.calls + busy.returns} events, 0 lost" in busy.tracer.finish().stderr


def test_a_call_that_leaves_through_the_plt_has_its_duration():
    source = ("#include <unistd.h>\n__attribute__((noipa)) int pace(int slow) { return slow ? usleep(20000) : 0; }\n"
              "int main(void) { for (int i = 0; i < 20; i++) pace(i & 1); }")
    run("gcc", "-O2", "-x", "c", "-", "-o", "pace", input=source)
    assert "jmp" in run("objdump", "--disassemble=pace", "pace").stdout
    [histogram] = events(snag("trace", "--json", "--hist", "pace", "--", "./pace").stdout, "histogram")
    buckets = histogram["buckets"]
    assert sum(bucket["count"] for bucket in buckets) == 20
    assert sum(bucket["count"] for bucket in buckets if bucket["high_ns"] > 20e6) >= 10


@pytest.mark.parametrize("later", ["call(work, 42)", "!again(42)"], ids=["same_site", "other_site"])
def test_a_jump_that_was_unwound_does_not_end_with_a_later_call_of_its_target(later):
    source = """#define APART extern "C" __attribute__((noipa))
        APART long work(long n) { if (!n) throw n; return n; }
        APART long tail(long n) { return work(n); }
        APART long call(long (*function)(long), long n) { try { return function(n) + 1; } catch (long) { return 0; } }
        APART long first(long n) { try { return tail(n) + 1; } catch (long) { return 0; } }
        APART long again(long n) { try { return work(n) + 1; } catch (long) { return 0; } }
        int main() { call(tail, 7); FIRST; LATER; }"""
    first = "call(tail, 0)" if "work" in later else "first(0)"
    run("g++", "-O2", "-w", f"-DFIRST={first}", f"-DLATER={later}", "-x", "c++", "-", "-o", "stale", input=source)
    ends = events(snag("trace", "-r", "--json", "stale:tail", "--", "./stale").stdout, "return")
    assert [(end["how"], end["value"]) for end in ends] == [("returned", 7), ("unwound", None)]


def test_a_jump_from_a_caller_without_a_landing_does_not_end_with_a_later_call():
    source = r"""#include <setjmp.h>
        #include <string.h>
        #include <sys/mman.h>
        jmp_buf escape;
        __attribute__((noipa)) long work(long n) { if (!n) longjmp(escape, 1); return n; }
        __attribute__((noipa)) long tail(long n) { return work(n); }
        int main(void) {
            void *code = mmap(0, 4096, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
            /* push %rax; call *%rsi; pop %rcx; ret */
            long (*volatile call)(long, long (*)(long)) = memcpy(code, "\x50\xff\xd6\x59\xc3", 5);
            if (!setjmp(escape)) call(0, tail);
            return call(42, work) != 42;
        }"""
    run("gcc", "-O2", "-x", "c", "-", "-o", "stale", input=source)
    ends = events(snag("trace", "-r", "--json", "stale:tail", "--", "./stale").stdout, "return")
    assert [(end["how"], end["value"]) for end in ends] == [("tail_call", None)]


def test_a_histogram_heeds_a_condition_on_the_result(build):
    result = snag("trace", "--json", "--hist", "landings:busy if retval == 3", "--",
                  shutil.copy(build("probes/landings.c", "-O2", "-g", "-pthread"), "./landings"), input="directly\n")
    assert sum(bucket["count"] for bucket in events(result.stdout, "histogram")[0]["buckets"]) == 200
