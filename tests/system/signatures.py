"""A seeded C program that calls functions of random signatures, and the values that each call has."""

import random
from dataclasses import dataclass

INTEGERS = [
    ("signed char", 8, True), ("unsigned char", 8, False), ("short", 16, True), ("unsigned short", 16, False),
    ("int", 32, True), ("unsigned", 32, False), ("long", 64, True), ("unsigned long", 64, False),
]
PRELUDE = """
enum colour { RED, GREEN = 5, BLUE = -2 };
volatile unsigned long checksum;
volatile double total;
"""


@dataclass
class Sample:
    """A type with one value: as C writes it, as snag's JSON does, and the paths of its scalars for using them."""

    type: str
    text: str
    value: object
    uses: list
    suffix: str = ""


@dataclass
class Call:
    name: str
    arguments: dict
    result: object


def random_integer(rng, bits, signed):
    low, high = (-(1 << bits - 1), (1 << bits - 1) - 1) if signed else (0, (1 << bits) - 1)
    anywhere = [rng.randint(low, high), rng.randint(low, high)]
    return rng.choice([low, high, *anywhere, rng.randint(max(low, -9), min(high, 9))])


def literal(number):
    return f"({number + 1}L - 1)" if number < 0 else f"{number}UL"


class Generator:
    def __init__(self, seed, uses_parts):
        self.uses_parts = uses_parts
        self.rng = random.Random(seed)
        self.definitions = []

    def integer(self):
        name, bits, signed = self.rng.choice(INTEGERS)
        value = random_integer(self.rng, bits, signed)
        return Sample(name, literal(value), value, ["checksum += @"])

    def scalar(self):
        rng = self.rng
        number, word = rng.randint(-4000, 4000) / 8, f"text {rng.randint(0, 9999)}"
        truth, colour = rng.random() < 0.5, rng.choice(["RED", "GREEN", "BLUE"])
        address = rng.randint(1, 1 << 46)
        others = [
            Sample("_Bool", str(int(truth)), truth, ["checksum += @"]),
            Sample("enum colour", colour, colour, ["checksum += @"]),
            Sample("const char *", f'"{word}"', word, ["checksum += (long)@"]),
            Sample("void *", f"(void *){address}", hex(address), ["checksum += (long)@"]),
            Sample("float", str(number), number, ["total += @"]),
            Sample("double", str(number), number, ["total += @"]),
        ]
        if rng.random() < 0.05:
            wide = rng.choice([("long double", number, "total"), ("__int128", -address, "checksum")])
            return Sample(wide[0], str(wide[1]), wide[1], [f"{wide[2]} += @"])
        return self.integer() if rng.random() < 0.55 else rng.choice(others)

    def member(self, depth):
        roll = self.rng.random()
        if roll < 0.15:
            name, bits, signed = self.rng.choice(INTEGERS)
            width = self.rng.randint(2, bits)
            value = random_integer(self.rng, width, signed)
            return Sample(name, literal(value), value, ["checksum += @"], f" : {width}")
        if roll < 0.25:
            values = [self.rng.randint(-999, 999) for _ in range(self.rng.randint(1, 4))]
            uses = [f"checksum += @[{i}]" for i in range(len(values))]
            return Sample("short", "{" + ", ".join(map(str, values)) + "}", values, uses, f"[{len(values)}]")
        return self.struct(depth + 1) if roll < 0.35 and depth < 1 else self.scalar()

    def struct(self, depth=0):
        members = {f"m{i}": self.member(depth) for i in range(self.rng.choice([1, 2, 2, 2, 3, 4]))}
        name = f"struct s{len(self.definitions)}"
        body = " ".join(f"{member.type} {key}{member.suffix};" for key, member in members.items())
        self.definitions.append(f"{name} {{ {body} }}{' __attribute__((packed))' * (self.rng.random() < 0.1)};")
        text = "{" + ", ".join(member.text for member in members.values()) + "}"
        uses = [use.replace("@", f"@.{key}") for key, member in members.items() for use in member.uses]
        return Sample(name, text, {key: member.value for key, member in members.items()}, uses)

    def sample(self):
        roll = self.rng.random()
        if roll < 0.7:
            return self.scalar()
        struct = self.struct()
        if roll < 0.9:
            return struct
        name = f"object{len(self.definitions)}"
        self.definitions.append(f"{struct.type} {name} = {struct.text};")
        return Sample(f"{struct.type} *", f"&{name}", struct.value, [use.replace("@.", "@->") for use in struct.uses])

    def source_of(self, sample):
        """An expression with the value: a constant, or a variable that the compiler cannot see through."""
        if self.rng.random() < 0.2:
            return f"({sample.type}){sample.text}"
        name = f"input{len(self.definitions)}"
        self.definitions.append(f"{sample.type} {name} = {sample.text};")
        return name

    def uses_of(self, sample):
        if self.uses_parts and len(sample.uses) > 1:
            return self.rng.sample(sample.uses, self.rng.randint(1, len(sample.uses) - 1))
        return sample.uses

    def function(self, name):
        parameters = {f"p{i}": self.sample() for i in range(self.rng.randint(1, 10))}
        result = self.sample()
        used = {key: sample for key, sample in parameters.items() if self.rng.random() < 0.95}
        body = "".join(f"    {use.replace('@', key)};\n"
                       for key, sample in used.items() for use in self.uses_of(sample))
        declared = ", ".join(f"{sample.type} {key}" for key, sample in parameters.items())
        arguments = ", ".join(self.source_of(sample) for sample in parameters.values())
        linkage = "static " * (self.rng.random() < 0.25)
        # The last statement keeps any two functions from being folded into one.
        self.definitions.append(
            f"{linkage}__attribute__((noinline)) {result.type} {name}({declared})\n{{\n{body}"
            f"    checksum ^= {len(self.definitions)};\n    return {self.source_of(result)};\n}}"
        )
        uses = "".join(f" {use.replace('@', 'result')};" for use in result.uses)
        call = f"    {{ {result.type} result = {name}({arguments});{uses} }}"
        return call, Call(name, {key: sample.value for key, sample in parameters.items()}, result.value)


def generate(seed, count, uses_parts=False):
    """The program's text, and a Call for each of its functions, which are named sig_0 and on."""
    generator = Generator(seed, uses_parts)
    statements, calls = zip(*(generator.function(f"sig_{i}") for i in range(count)))
    return "\n".join([PRELUDE, *generator.definitions, "int main(void)\n{", *statements, "}\n"]), calls


def scalars(expected, shown, path=""):
    """(path, expected, shown) for each scalar of a value. What is unavailable is None."""
    if isinstance(expected, (dict, list)) and (shown is None or isinstance(shown, type(expected))):
        for key in expected if isinstance(expected, dict) else range(len(expected)):
            yield from scalars(expected[key], shown and shown[key], f"{path}.{key}")
    else:
        yield path, expected, shown
