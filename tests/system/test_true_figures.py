"""Counts, values and shares against what the programs themselves know."""

import glob
import os
import shutil
import signal
import struct
import sys
import zipfile

import pytest
from harness import FIXTURES, SNAG, counts, events, functions, run, snag, wait_until
from puppets import stacks_of, total, whole_share

pytestmark = pytest.mark.usefixtures("bpf")


@pytest.fixture
def counted(build):
    return build("truth/counts.cc", "-O2", "-g")


def count_of(probe, program):
    [count] = events(snag("trace", "--count", "--json", f"{program}:{probe}", "--", program).stdout, "count")
    return count


@pytest.mark.parametrize("way, hertz", [("brief", 3000), ("buried", 20000)])
def test_shares_of_samples_are_those_of_the_time(build, way, hertz):
    truth = float(snag("record", "-F", hertz, "--", build("truth/time_shares.c", "-O2"), way).stdout)
    stacks = stacks_of()
    assert total(stacks, way) / (total(stacks, way) + total(stacks, "steady")) == pytest.approx(truth, abs=0.06)
    assert whole_share(stacks) >= 0.99


@pytest.mark.parametrize("hertz, nap_ms", [(4999, 120), (9999, 70)])
def test_a_sleep_is_no_cpu_time_of_what_follows(alone, puppet_program, hertz, nap_ms):
    # Alone, so that the CPU is idle for the 400 ticks after which the kernel would throttle the timer.
    snag("record", "-F", hertz, "--", puppet_program, input=f"nap {nap_ms}\nspin 10\n" * 20)
    assert total(stacks_of(), "spin") == pytest.approx(0.2 * hertz, rel=0.15)


def test_the_end_of_a_process_is_sampled():
    # Small pages, which take the kernel a while to free.
    script = "import mmap, os; held = mmap.mmap(-1, 300 << 20, mmap.MAP_SHARED | mmap.MAP_POPULATE); os._exit(0)"
    snag("record", "-F", 4000, "--", sys.executable, "-c", script)
    samples = events(snag("report", "--format", "json").stdout, "sample")
    ending = [sample for sample in samples if "do_exit" in functions(sample)]
    assert len(ending) > 20 and {sample["pid"] for sample in ending} == {samples[0]["pid"]}


@pytest.mark.parametrize("flags", [[], ["-static"]], ids=["dynamic", "static"])
def test_stacks_through_musl_are_whole(build, flags):
    snag("record", "--", build("truth/time_shares.c", "-O2", *flags, compiler="musl-gcc"), "allocating")
    stacks = stacks_of()
    assert whole_share(stacks) >= 0.99 and total(stacks, "allocating") > 500
    assert total(stacks, "allocating") + total(stacks, "steady") >= 0.99 * total(stacks)


@pytest.mark.parametrize("compiler", ["gcc", "musl-gcc"])
def test_stacks_are_whole_on_the_way_back_from_a_signal(build, compiler):
    snag("record", "-F", 3000, "--", build("truth/time_shares.c", "-O2", compiler=compiler), "signalled")
    stacks = [(frames, weight) for frames, weight in stacks_of() if "sys_rt_sigreturn" in ";".join(frames)]
    assert total(stacks, "signalled") >= 0.95 * total(stacks) > 50


@pytest.mark.parametrize("offset", [-20, 500])
def test_in_a_time_namespace(puppet_program, offset):
    trace = [SNAG, "trace", "-r", "--json", "work", "--", puppet_program]
    result = run("unshare", "--time", f"--monotonic={offset}", "--fork", *trace, input="call 5\n")
    assert len(events(result.stdout, "return")) == 5


def test_no_wait_is_longer_than_the_run(puppet):
    snag("record", "--off-cpu", "-d", 1, "-p", puppet().pid)
    assert total(stacks_of()) == pytest.approx(1e9, rel=0.06)


def test_incomplete_stacks_are_given_by_their_weight(build):
    excess = build("engine/excess.c", "-g", "-O0")
    result = snag("record", "-e", "excess:bottom", "--weight", 7, "--", excess, "frames", 4100)
    assert all("(100.0% of the weight)" in errors for errors in (result.stderr, snag("report").stderr))


def test_passes_through_an_inlined_copy_are_not_calls(counted):
    count = count_of("triple", counted)
    assert count["calls"] == 0 and 0 < count["inlined_hits"] == count["count"] <= 1024
    snag("trace", "--count", "-w", "snag.data", f"{counted}:triple", "--", counted)
    words = snag("report", "--format", "text").stdout.split()
    assert words[:5] == ["CALLS", "INLINED", "FUNCTION", "0", str(count["count"])]
    calls = events(snag("trace", "--json", f"{counted}:triple", f"{counted}:label", "--", counted).stdout, "call")
    assert {(call["function"], call.get("inlined")) for call in calls} == {("triple", True), ("label", None)}


def test_code_that_two_functions_share_has_both_names(counted):
    count = count_of("credit", counted)
    assert (count["function"], count["calls"]) == ("credit|debit", 53)


@pytest.mark.parametrize("compiler", ["g++", "clang++"])
@pytest.mark.parametrize("level", ["-O0", "-O2"])
def test_the_forms_of_a_destructor_count_once(build, compiler, level):
    program = build("truth/counts.cc", level, "-g", compiler=compiler)
    assert (count_of("Ring::~Ring", program)["count"], count_of("Dot::~Dot", program)["count"]) == (20, 10)


def test_spellings_of_names(counted):
    assert count_of("label[abi:cxx11]", counted)["count"] == 3
    assert sum(counts(snag("trace", "--count", "--json", "Bin<int>::put", "--", counted).stdout).values()) == 2


def test_a_rust_name_with_other_letters(build):
    with open("names.rs", "w") as source:
        source.write("#[inline(never)] fn größe() { println!() } fn main() { größe(); größe() }")
    for mangling in ([], ["-Csymbol-mangling-version=v0"]):
        run("rustc", *mangling, "names.rs")
        assert count_of("names::größe", "./names")["count"] == 2


def test_stubs_of_mold_are_no_functions(build):
    program = build("truth/counts.cc", "-O2", "-fuse-ld=mold")
    assert "printf$plt" in run("nm", program).stdout
    assert sum(counts(snag("trace", "--count", "--json", "printf*", "--", program).stdout).values()) == 53


@pytest.mark.parametrize("linker", ["bfd", "lld", "mold"])
@pytest.mark.parametrize("kind", ["-pie", "-no-pie"])
def test_the_stubs_of_a_stripped_program_have_names(build, linker, kind):
    snag("record", "--", build("truth/stuck_in_stub.c", "-O2", kind, "-s", f"-fuse-ld={linker}"))
    stacks = stacks_of()
    assert total(stacks, "getppid@plt") > 0.9 * total(stacks) and whole_share(stacks) > 0.95


def test_a_call_after_an_escape_is_not_inside_the_call_that_was_left(counted):
    probes = [f"{counted}:{name}" for name in ("escapes", "leave", "afterwards")]
    calls = events(snag("trace", "-r", "--json", *probes, "--", counted).stdout, "call")
    assert [call["depth"] for call in calls] == [0, 1, 1, 1, 1]


def test_what_a_caller_did_not_pass_is_unknown(build):
    program = build("truth/half_read.c", "-O2", "-g", compiler="clang")
    first, second = events(snag("trace", "--json", "half_read:read_*", "--", program).stdout, "call")
    assert first["args"] == {"pair": {"first": 11, "second": None}}
    assert second["args"] == {"pair": {"first": None, "second": 22}}
    assert "second" in snag("trace", "read_first if pair.second == 22", "--", program, status=1).stderr


def test_an_unsigned_argument_of_a_usdt_probe(counted):
    result = snag("trace", "--json", 'usdt:counts:sizes if arg0 > 1000 && arg1 == "text"', "--", counted)
    assert [call["args"]["arg0"] for call in events(result.stdout, "call")] == [2**64 - 1]


@pytest.mark.parametrize(
    "words, reason", [(["--hist", "usdt:a:b"], "no duration"), (["--hist", "a.c:1"], "no duration"),
                      (["kprobe:f"], "no kprobe: probes")]
)
def test_what_cannot_work_is_refused_at_once(words, reason):
    assert reason in snag("trace", *words, "--", "true", status=2).stderr


@pytest.mark.parametrize("command", [["trace", "work"], ["record"]], ids=lambda command: command[0])
def test_a_target_that_crashes_is_reported(puppet, attach, command):
    target = puppet()
    observer = attach(*command, "-p", target.pid)
    target.process.finish(-signal.SIGSEGV, signal.SIGSEGV)
    assert f"puppet (pid {target.pid}) died of SIGSEGV" in observer.finish().stderr


def test_the_debugger_says_that_its_target_has_crashed():
    result = snag("debug", "--batch", *["-x", "continue"] * 2, "--", "sh", "-c", "kill -ABRT $$", status=None)
    assert "died of SIGABRT" in result.stderr


def test_debug_information_that_is_compressed_with_zstd(counted):
    run("objcopy", "--compress-debug-sections=zstd", counted, "packed")
    call = events(snag("trace", "--json", "--stack", "packed:label", "--", "./packed").stdout, "call")[0]
    assert call["args"] == {"number": 0} and functions(call)[1] == "main" and call["stack"][1]["line"]


@pytest.mark.parametrize("path", ["/proc/{pid}/exe", "/proc/{pid}/root{program}", "p?ppet", "pup*"])
def test_ways_to_name_a_module(puppet, puppet_program, attach, path):
    program = os.path.abspath(shutil.copy(puppet_program, "puppet.2"))
    target = puppet(program)
    module = path.format(pid=target.pid, program=program)
    tracer = attach("trace", "--count", "--json", f"{module}:work", "-p", target.pid)
    target.order("call", 4)
    assert counts(tracer.interrupt().stdout) == {"work": 4}


def test_a_rotation_names_its_files(puppet, attach):
    recorder = attach("record", "--rotate", 0.1, "-o", "run.data", "-p", puppet().pid)
    wait_until(lambda: len(glob.glob("run.*")) > 2, "three files")
    closing = recorder.interrupt().stderr.splitlines()[-1]
    files = sorted(glob.glob("run.*"))
    assert closing.endswith(f"written to {files[0]} through {files[-1]}")


@pytest.mark.parametrize("way", [[], ["leave"]], ids=["retried", "left"])
def test_a_call_whose_first_instruction_faults_counts_once(build, way):
    result = snag("trace", "--count", "--json", "store", "st?re", "--", build("truth/retried.c", "-O2"), *way)
    assert [count["count"] for count in events(result.stdout, "count")] == [500, 500]


def test_a_call_that_is_retried_returns_once(build):
    returns = events(snag("trace", "-r", "--json", "store", "--", build("truth/retried.c", "-O2")).stdout, "return")
    assert [event["how"] for event in returns] == ["returned"] * 500


def test_usdt_probes_on_long_nops_and_with_rare_operands(build):
    seen = {}
    for call in events(snag("trace", "--json", "usdt:notes:*", "--", build("truth/notes.c", "-O2")).stdout, "call"):
        seen.setdefault(call["function"], []).append(call["args"])
    every = [{"arg0": turn} for turn in range(20)]
    assert seen["notes:five"] == seen["notes:ten"] == every and seen["notes:joined"] == every[::4]
    assert seen["notes:operands"] == [{"arg0": 9, "arg1": [3, 4]}]


def test_a_program_that_has_moved_its_code(build, start_ready, attach):
    target = start_ready(build("truth/moved.c", "-O2"))
    assert "runs a copy of that code" in snag("trace", "--count", "work", "-p", target.pid, status=1).stderr
    recorder = attach("record", "-p", target.pid)
    target.finish()
    recorder.finish()
    stacks = stacks_of()
    assert total(stacks, "work") > 0.9 * total(stacks) and whole_share(stacks) > 0.98


def test_a_library_inside_a_zip_file(build, start_ready, attach):
    library = build("truth/from_zip.c", "-O2", "-DLIBRARY", "-shared", "-fPIC")
    member = zipfile.ZipInfo("lib/libzipped.so")
    with zipfile.ZipFile("app.zip", "w") as archive:
        archive.writestr("first.txt", "text")
        padding = -(archive.fp.tell() + 30 + len(member.filename) + 4) % 4096
        member.extra = struct.pack("<HH", 0xD935, padding) + bytes(padding)
        archive.writestr(member, library.read_bytes())
    offset = int(run("nm", "-D", "--defined-only", library).stdout.split()[0], 16)
    target = start_ready(build("truth/from_zip.c", "-O2"), "app.zip", 4096, offset)
    recorder = attach("record", "-p", target.pid)
    counter = attach("trace", "--count", "--json", "libzipped:zipped", "-p", target.pid)
    target.finish()
    recorder.finish()
    stacks = stacks_of()
    assert counts(counter.finish().stdout) == {"zipped": 100}
    assert total(stacks, "zipped") > 0.8 * total(stacks) and whole_share(stacks) > 0.95


def build_split(compiler, dwarf):
    for name, flags in ("first", []), ("second", ["-DSECOND"]):
        run(compiler, "-O2", dwarf, "-gsplit-dwarf", *flags, "-c", FIXTURES / "truth" / "split.c", "-o", f"{name}.o")
    run(compiler, "first.o", "second.o", "-o", "split")


def calls_in_split(*options):
    result = snag("trace", "--json", "--stack", *options, "ship", "book", "--", "./split")
    return {call["function"]: (call["args"], functions(call)[:2]) for call in events(result.stdout, "call")}


SPLIT_CALLS = {
    "ship": ({"order": {"id": 7, "item": "rope"}, "amount": 2}, ["ship", "main"]),
    "book": ({"amount": 2}, ["book", "ship"]),
}


@pytest.mark.parametrize("dwarf", ["-gdwarf-4", "-gdwarf-5"])
@pytest.mark.parametrize("compiler", ["gcc", "clang"])
def test_split_dwarf(compiler, dwarf):
    build_split(compiler, dwarf)
    assert calls_in_split() == SPLIT_CALLS


# Debian 12's packers cannot read what gcc writes as DWARF 5.
@pytest.mark.parametrize("compiler, dwarf, packer", [("gcc", "-gdwarf-4", "dwp"), ("clang", "-gdwarf-5", "llvm-dwp")])
def test_a_package_of_split_dwarf_in_a_given_folder(compiler, dwarf, packer):
    build_split(compiler, dwarf)
    os.mkdir("elsewhere")
    run(packer, "first.dwo", "second.dwo", "-o", "elsewhere/split.dwp")
    os.remove("first.dwo")
    os.remove("second.dwo")
    os.mkfifo("second.dwo")
    assert "--debug-dir" in snag("trace", "ship", "--", "./split").stderr
    assert calls_in_split("--debug-dir", "elsewhere") == SPLIT_CALLS


@pytest.mark.parametrize("name", ["puppet", "puppet.debug"])
def test_a_debug_file_in_a_given_folder(build, name):
    os.mkdir("elsewhere")
    run("strip", shutil.copy(build("engine/puppet.c", "-g"), f"elsewhere/{name}"), "-o", "puppet")
    snag("list", "puppet", "main", status=1)
    assert "int main(" in snag("list", "--debug-dir", "elsewhere", "puppet", "main").stdout


def test_a_program_goes_by_the_link_that_started_it(puppet, puppet_program, attach):
    os.symlink(puppet_program, "server")
    target = puppet(os.path.abspath("server"))
    tracer = attach("trace", "--json", "--stack", "server:work", "-p", target.pid)
    assert "server:work" in snag("list", "-p", target.pid, "server:work").stdout
    target.order("call", 1)
    [call] = events(tracer.interrupt().stdout, "call")
    assert call["module"] == call["stack"][0]["module"] == "server"


def test_exported_names_of_one_code_are_all_given():
    names = counts(snag("trace", "--count", "--json", "libc:memcpy", "libc:memalign", "--", "true").stdout)
    assert {"memcpy|memmove", "aligned_alloc|memalign"} <= set(names)
