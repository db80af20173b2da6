"""Conditions and weights, evaluated in the kernel."""

import random
from pathlib import Path

import pytest
from harness import SEED, counts, events, folded, run, snag
from signatures import INTEGERS, literal, random_integer

pytestmark = pytest.mark.usefixtures("bpf")


@pytest.fixture
def requests(build):
    return build("values/requests.c", "-g", "-O0")


def chosen_ids(program, condition):
    result = snag("trace", "--json", f"handle if {condition}", "--", program)
    return [call["args"]["id"] for call in events(result.stdout, "call")], result


@pytest.mark.parametrize(
    "condition, ids",
    [
        ("length > 4096 && id < 2", [1]),
        ("length > -2", [2]),
        ("arg0 == 3 || arg2 == 0", [0, 3]),
        ("request && request->method == DELETE", [2]),
        ('request && request->path && request->path == "/etc/a-rather-long-name"', [1]),
        ('id < 2 && request->path != "/etc/a-rather-long"', [0, 1]),
        ('request && (request->host == "12345678" || "" == request->host)', [1, 2]),
        ("request && (request->level < 0 || request->urgent - 2 == -1)", [0, 1]),
        ("id < 3 && (*request).sizes[id] == 5", [1]),
        ("request != NULL && request->parent ? request->parent->path[1] == 'e' : 0", [2]),
        ("length == threshold", [3]),
        ('comm == "requests" && comm != "request" && pid == tid && pid > 0 && id == 1', [1]),
        ("retval < 0", [1, 3]),
        ("retval == -id && length > 100", [1]),
        ("retval == 2 || (request && request->urgent)", [1, 2]),
    ],
)
def test_condition_chooses_calls(requests, condition, ids):
    assert chosen_ids(requests, condition)[0] == ids


def test_one_call_in_a_million(requests):
    output = snag("trace", "--json", "tick if number == 765432", "--", requests, 1000000).stdout
    assert [call["args"] for call in events(output, "call")] == [{"number": 765432}]


@pytest.mark.parametrize(
    "condition, ids, notice",
    [("6 / (id & 1) || 1", [1, 3], "division by zero: 2"), ('request->path != "/"', [1], "unreadable memory: 2")],
)
def test_a_condition_that_fails_is_false_and_counted(requests, condition, ids, notice):
    chosen, result = chosen_ids(requests, condition)
    assert chosen == ids
    assert notice in result.stderr


def test_duration(requests):
    output = snag("trace", "--json", "nap if duration >= 50000000 && milliseconds", "--", requests).stdout
    assert [event["duration_ns"] >= 50000000 for event in events(output, "return")] == [True]
    assert not events(snag("trace", "--json", "nap if duration > 3600000000000", "--", requests).stdout, "return")


def test_weight(requests):
    snag("record", "-e", "reserve", "--weight", "bytes * 2", "-o", "bytes.folded", "--", requests)
    weights = {stack[-2]: weight for stack, weight in folded(Path("bytes.folded").read_text())}
    assert weights == {"reserve_little": 110, "reserve_much": 10000000000}


def test_a_mistake_is_shown_with_a_caret(requests):
    errors = snag("trace", "handle if id > 0 && lenght", "--", requests, status=None).stderr
    assert "id, request, length" in errors
    assert "\n  id > 0 && lenght\n            ^\n" in errors


def test_a_global_that_the_program_has_copied_from_its_library():
    Path("library.c").write_text("int level = 1;\nint ask(int number) { return number + level; }\n")
    Path("main.c").write_text("extern int level;\nint ask(int);\nint main(void) { level = 2; return ask(-2); }\n")
    run("gcc", "-g", "-shared", "-fPIC", "library.c", "-o", "liblevel.so")
    run("gcc", "-no-pie", "-fno-pic", "main.c", "-L.", "-llevel", f"-Wl,-rpath,{Path.cwd()}", "-o", "main")
    assert counts(snag("trace", "--json", "--count", "liblevel:ask if level == 2", "--", "./main").stdout) == {"ask": 1}


BINARY = "+ - * / % & | ^ << >> < <= > >= == != && ||".split()
NAMES = [f"v{i}" for i in range(len(INTEGERS))]
FIELDS = {"a": ("unsigned", 3), "b": ("int", 7), "c": ("unsigned", 32), "d": ("unsigned", 31), "e": ("_Bool", 1)}


def random_expression(rng, depth):
    """Parentheses are left out at random, so that precedence is tested too."""
    roll = rng.random()
    if depth == 0 or roll < 0.1:
        number = rng.choice([0, 1, 3, 7, 31, 255, 2**31 - 1, 2**31, 2**32 - 1, 2**32, 2**63 - 1])
        constant = rng.choice([str(number), hex(number)]) + rng.choice(["", "", "u", "l", "ul"])
        return rng.choice([rng.choice(NAMES)] * 4 + [constant] * 2 + [f"bits->{rng.choice(list(FIELDS))}", "'\\xf0'"])
    a, b, c = (random_expression(rng, depth - 1) for _ in range(3))
    if roll < 0.2:
        return f"{rng.choice('-~!+')} {a}"
    if roll < 0.3:
        return f"({rng.choice(INTEGERS + [('char',), ('_Bool',)])[0]}){a}"
    sign = rng.choice(BINARY)
    text = f"{a} ? {b} : {c}" if roll < 0.38 else f"{a} {sign} {f'({b} & 31)' if sign in ('<<', '>>') else b}"
    return f"({text})" if rng.random() < 0.7 else text


def test_random_expressions_evaluate_as_gcc_compiles_them():
    rng = random.Random(SEED)
    expressions = [random_expression(rng, rng.randint(1, 4)) for _ in range(300)]
    rows = [", ".join(literal(random_integer(rng, bits, signed)) for _, bits, signed in INTEGERS) for _ in range(12)]
    parameters = ", ".join(f"{kind[0]} {name}" for kind, name in zip(INTEGERS, NAMES)) + ", struct bits *bits"
    passed = ", ".join(NAMES) + ", bits"
    # Signed overflow wraps, as in snag. Any other operation that C leaves undefined traps, and that call is left out.
    Path("expressions.c").write_text("\n".join([
        "#include <setjmp.h>\n#include <signal.h>\n#include <stdio.h>",
        "struct bits {" + "".join(f"{kind} {name} : {width};" for name, (kind, width) in FIELDS.items()) + "};",
        "static sigjmp_buf undefined;\nstatic void skip(int number) { siglongjmp(undefined, 1); }",
        *(f"void check_{i}({parameters}, unsigned long expected) {{}}" for i in range(len(expressions))),
        f"static void check_all({parameters})\n{{",
        *(f'if (!sigsetjmp(undefined, 1)) check_{i}({passed}, {text}), puts("check_{i}");'
          for i, text in enumerate(expressions)),
        "}\nint main(void)\n{\nsignal(SIGILL, skip);\nsignal(SIGFPE, skip);",
        *(f"check_all({row}, &(struct bits){{{', '.join(str(rng.getrandbits(32)) for _ in FIELDS)}}});"
          for row in rows),
        "}",
    ]))
    checks = ["-fwrapv", "-fsanitize=shift,integer-divide-by-zero", "-fsanitize-undefined-trap-on-error"]
    run("gcc", "-g", "-w", *checks, "expressions.c", "-o", "expressions")
    defined = run("./expressions").stdout.split()
    assert len(defined) > len(expressions) * len(rows) * 0.7
    probes = [f"expressions:check_{i} if ({text}) == expected" for i, text in enumerate(expressions)]
    snag("trace", "--json", "--count", "-o", "counts", *probes, "--", "./expressions")
    agreeing = counts(Path("counts").read_text())
    print(f"\n{len(defined)} evaluations")
    for i, text in enumerate(expressions):
        assert agreeing.get(f"check_{i}", 0) == defined.count(f"check_{i}"), text
