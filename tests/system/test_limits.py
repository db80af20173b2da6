"""The limits of docs/safety.md: just inside one all is well, and beyond it snag refuses or counts what it left out."""

import contextlib
import os
from pathlib import Path

import pytest
from harness import counts, events, functions, run, snag
from puppets import Cgroup, summary

pytestmark = pytest.mark.usefixtures("bpf")


@pytest.fixture
def excess(build):
    return build("engine/excess.c", "-g", "-O0")


def refusal(*arguments, status=1, **options):
    result = snag(*arguments, status=status, **options)
    assert result.stdout == ""
    return result.stderr.splitlines()[0]


@pytest.mark.parametrize(
    "what, inside, beyond, reason",
    [
        ("frames", 4080, 4100, "too many frames"),
        ("kilobytes", 950, 1050, "larger than the limit"),
        ("signal", 100, 130, "larger than the limit"),
    ],
)
def test_the_size_of_a_stack(excess, what, inside, beyond, reason):
    whole, cut = (
        snag("trace", "--json", "--stack", "--no-lines", "excess:bottom", "--", excess, what, depth)
        for depth in (inside, beyond)
    )
    [call] = events(whole.stdout, "call")
    assert len(call["stack"]) > inside and functions(call)[-1] == "_start"
    [call] = events(cut.stdout, "call")
    assert len(call["stack"]) > inside and functions(call)[-1] == "[truncated]"
    [(text, count)] = summary(cut)["incomplete"].items()
    assert reason in text and count == 1


def test_open_calls(excess):
    result = snag("trace", "--hist", "--json", "excess:recurse", "--", excess, "frames", 66000)
    [histogram] = events(result.stdout, "histogram")
    assert (histogram["count"], summary(result)["lost"]) == (65536, 66000 - 65536)
    assert "too many calls were open" in result.stderr


def test_bytes_of_arguments(excess):
    [call] = events(snag("trace", "--json", "excess:take_blocks", "--", excess, "blocks", 0).stdout, "call")
    blocks = list(call["args"].values())
    assert [block["first"] for block in blocks[:5]] == [7, 0, 0, 0, 7]
    assert len(blocks) == 8 and not any(isinstance(block, dict) for block in blocks[5:])


def test_parameters_and_locals():
    parameters = ", ".join(f"int p{number}" for number in range(130))
    variables = "".join(f"int v{number} = 1;" for number in range(1030))
    Path("wide.c").write_text(f"void f({parameters}) {{ {variables} }} int main(void) {{ f({'0, ' * 129}0); }}")
    run("gcc", "-g", "wide.c", "-o", "wide")
    result = snag("debug", "--batch", "--json", "-b", "wide:f", "-x", "continue", "-x", "info locals", "--", "./wide")
    assert len(events(result.stdout, "stop")[0]["args"]) == 128 and len(events(result.stdout, "value")) == 1024
    assert result.stderr.count("more than 128 parameters") == result.stderr.count("more than 1024 variables") == 1


def test_probes(puppet):
    probes = [f"libabsent{number}:f" for number in range(4096)]
    assert "more than 4095 probes" in refusal("trace", "--count", *probes, "-p", puppet().pid)


def program_with_functions(count):
    function = ".type f{0}, @function; f{0}: push %rax; pop %rax; ret; .size f{0}, . - f{0}\n"
    start = ".globl _start; _start: call f0; mov $60, %eax; xor %edi, %edi; syscall\n"
    Path("many.s").write_text(start + "".join(map(function.format, range(count))))
    run("gcc", "-nostdlib", "-static", "many.s", "-o", "many")
    return "./many"


def test_sites():
    assert "more than 131071 sites" in refusal("trace", "--count", "many:f*", "--", program_with_functions(131072))


def test_sites_without_uprobe_multi():
    arguments = ["trace", "--count", "many:f*", "--", program_with_functions(257)]
    assert "the limit is 256" in refusal(*arguments, env={**os.environ, "SNAG_NO_UPROBE_MULTI": "1"})


def test_nesting_in_an_expression(excess):
    def arguments(depth):
        return ["trace", "--count", "--json", f"bottom if {'(' * depth}1{')' * depth}", "--", excess, "frames", 1]

    assert counts(snag(*arguments(100)).stdout) == {"bottom": 1}
    assert "simplify it" in refusal(*arguments(257))


def test_sampling_rate():
    snag("record", "-F", 20000, "--", "true")
    assert "more than 20000 samples" in refusal("record", "-F", 20001, "--", "true", status=2)


@pytest.fixture
def nested_cgroups():
    """A chain of new cgroups whose last is 25 levels below the root, outermost first."""
    top = Cgroup("limits")
    with contextlib.ExitStack() as cleanup:
        cleanup.callback(top.remove)
        chain = [top.folder]
        for _ in range(25 - len(Path(top.path).parts[1:])):
            chain.append(chain[-1] / "below")
            chain[-1].mkdir()
            cleanup.callback(chain[-1].rmdir)
        yield chain


def test_the_number_of_cgroups(nested_cgroups):
    options = [f"--cgroup={folder}" for folder in nested_cgroups[:9]]
    snag("record", "-d", 0.01, *options[:8])
    assert "more than 8 cgroups" in refusal("record", "-d", 0.01, *options)


def test_the_depth_of_a_cgroup(nested_cgroups, puppet, attach, puppet_program):
    target = puppet()
    (nested_cgroups[-1] / "cgroup.procs").write_text(str(target.pid))
    arguments = ["trace", "--count", "--json", f"{puppet_program}:work", "--cgroup"]
    tracer = attach(*arguments, nested_cgroups[-2])
    target.order("call", 5)
    assert counts(tracer.interrupt().stdout) == {"work": 5}
    assert "more than 24 levels" in refusal(*arguments, nested_cgroups[-1], "-d", 0.01)
