"""Seeded Go and Rust programs that call functions of random signatures, and the values that each call has."""

import random

from signatures import Call, Sample, random_integer, scalars


class Generator:
    """Half of the structs are used only in part, and some parameters not at all."""

    def __init__(self, seed):
        self.rng = random.Random(seed)
        self.definitions = []

    def scalar(self):
        rng = self.rng
        bits, signed = rng.choice([8, 16, 32, 64]), rng.random() < 0.5
        integer, number = random_integer(rng, bits, signed), rng.randint(-4000, 4000) / 8
        truth, word = rng.random() < 0.5, f"text {rng.randint(0, 9999)}"
        others = [
            Sample("bool", str(truth).lower(), truth, [self.USE_BOOL]),
            Sample(self.STRING, f'"{word}"', word, [self.USE_STRING]),
            Sample(self.FLOAT.format(rng.choice([32, 64])), str(number), number, [self.USE_FLOAT]),
        ]
        if rng.random() < 0.35:
            return rng.choice(others)
        return Sample(self.INTEGERS[signed].format(bits), str(integer), integer, [self.USE_INTEGER])

    def array(self):
        values = [self.rng.randint(-999, 999) for _ in range(self.rng.randint(1, 3))]
        uses = [self.USE_INTEGER.replace("@", f"@[{i}]") for i in range(len(values))]
        return Sample(*self.array_of(len(values), ", ".join(map(str, values))), values, uses)

    def sample(self, depth=0):
        roll = self.rng.random()
        if roll < 0.05:
            return self.array()
        if roll < 0.7 or depth > 1:
            return self.scalar()
        members = {f"m{i}": self.sample(depth + 1) for i in range(self.rng.choice([1, 2, 2, 2, 3, 4]))}
        name = f"S{len(self.definitions)}"
        self.definitions.append(self.struct_of(name, members))
        text = name + "{" + ", ".join(f"{key}: {member.text}" for key, member in members.items()) + "}"
        uses = [use.replace("@", f"@.{key}") for key, member in members.items() for use in member.uses]
        if self.rng.random() < 0.5:
            uses = self.rng.sample(uses, self.rng.randint(1, len(uses)))
        return Sample(name, text, {key: member.value for key, member in members.items()}, uses)

    def source_of(self, sample):
        """An expression with the value: a constant, or a variable that the compiler cannot see through."""
        if self.rng.random() < 0.2:
            return sample.text
        name = f"INPUT{len(self.definitions)}"
        self.definitions.append(self.VARIABLE.format(name=name, type=sample.type, text=sample.text))
        return self.READ.format(name)

    def function(self, name):
        parameters = {f"p{i}": self.sample() for i in range(self.rng.randint(1, 10))}
        result = self.sample()
        used = {key: sample for key, sample in parameters.items() if self.rng.random() < 0.9}
        body = "".join(f"    {use.replace('@', key)};\n" for key, sample in used.items() for use in sample.uses)
        body += f"    {self.USE_INTEGER.replace('@', str(len(self.definitions)))};\n"
        arguments = ", ".join(self.source_of(sample) for sample in parameters.values())
        self.definitions.append(self.function_of(name, parameters, result.type, body, self.source_of(result)))
        uses = "".join(f" {use.replace('@', 'result')};" for use in result.uses)
        call = f"    {{ {self.BIND} {name}({arguments});{uses} }}"
        return call, Call(name, {key: sample.value for key, sample in parameters.items()}, result.value)

    def generate(self, count):
        """The program's text, and a Call for each of its functions, which are named sig_0 and on."""
        statements, calls = zip(*(self.function(f"sig_{i}") for i in range(count)))
        return "\n".join([self.PRELUDE, *self.definitions, self.MAIN.replace("@", "\n".join(statements))]), calls


class Go(Generator):
    PRELUDE = "package main\nvar checksum uint64\nvar total float64"
    MAIN = "func main() {\n@\n}\n"
    INTEGERS, FLOAT, STRING = ("uint{}", "int{}"), "float{}", "string"
    USE_INTEGER, USE_FLOAT = "checksum += uint64(@)", "total += float64(@)"
    USE_BOOL, USE_STRING = "if @ { checksum++ }", "checksum += uint64(@[len(@)-1])"
    VARIABLE, READ, BIND = "var {name} {type} = {text}", "{}", "result :="

    @staticmethod
    def array_of(count, items):
        return f"[{count}]int16", f"[{count}]int16{{{items}}}"

    @staticmethod
    def struct_of(name, members):
        return f"type {name} struct {{ {'; '.join(f'{key} {member.type}' for key, member in members.items())} }}"

    @staticmethod
    def function_of(name, parameters, result_type, body, result):
        declared = ", ".join(f"{key} {sample.type}" for key, sample in parameters.items())
        return f"//go:noinline\nfunc {name}({declared}) {result_type} {{\n{body}    return {result}\n}}"


class Rust(Generator):
    PRELUDE = """#![allow(warnings)]
static mut CHECKSUM: u64 = 0;
#[inline(always)]
fn add(number: u64) { unsafe { std::ptr::write_volatile(&mut CHECKSUM, CHECKSUM.wrapping_add(number)) } }"""
    MAIN = "fn main() { unsafe {\n@\n} }\n"
    INTEGERS, FLOAT, STRING = ("u{}", "i{}"), "f{}", "&'static str"
    USE_INTEGER = USE_FLOAT = USE_BOOL = "add(@ as u64)"
    USE_STRING = "add(@.as_ptr() as u64 + @.len() as u64)"
    VARIABLE, READ, BIND = "static mut {name}: {type} = {text};", "std::ptr::read_volatile(&{})", "let result ="

    @staticmethod
    def array_of(count, items):
        return f"[i16; {count}]", f"[{items}]"

    @staticmethod
    def struct_of(name, members):
        fields = ", ".join(f"{key}: {member.type}" for key, member in members.items())
        return f"#[derive(Clone, Copy)] struct {name} {{ {fields} }}"

    @staticmethod
    def function_of(name, parameters, result_type, body, result):
        declared = ", ".join(f"{key}: {sample.type}" for key, sample in parameters.items())
        return f"#[inline(never)]\nunsafe fn {name}({declared}) -> {result_type} {{\n{body}    {result}\n}}"


def compare(calls, returns):
    """Gives the scalars that snag's return events have wrong, and the share that they lack, floats aside."""
    shown = {event["function"].replace("::", ".").split(".")[-1]: event for event in returns}
    assert len(shown) == len(calls)
    found = []
    for call in calls:
        event = shown[call.name]
        arguments = {name: event["args"].get(name) for name in call.arguments}
        found += scalars([call.arguments, call.result], [arguments, event["value"]], call.name)
    others = [seen for _, value, seen in found if not isinstance(value, float)]
    wrong = [(path, value, seen) for path, value, seen in found if seen not in (None, value)]
    print(f"\n{len(others)} scalars, {others.count(None)} unavailable, {len(wrong)} wrong")
    return wrong, others.count(None) / len(others)
