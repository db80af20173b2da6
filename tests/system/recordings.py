"""Made-up profiles with threads, times, weights and every kind of frame, whose true figures a test can work out."""

import random
from collections import namedtuple

from captures import encode, leb128

START_NS = 5 * 10**9
PERIOD_NS = 10**6
PID = 100
# `stack` is names, outermost first. A name may begin with a key of PLACES and a colon, and end in @LINE.
Sample = namedtuple("Sample", "stack weight time_ns tid", defaults=(1, 0, PID))
# The module, the kind, and the number of the language.
PLACES = {
    "app": ("app", "Native", 0),
    "inlined": ("app", "Native", 0),
    "libc": ("libc.so.6", "Native", 0),
    "kernel": ("[kernel]", "Kernel", 0),
    "cpython": ("python3", "Native", 0),
    "python": ("python3", "Jit", 1),
    "java": ("libjvm.so", "Jit", 2),
    "javascript": ("node", "Jit", 3),
}


class Numbering(dict):
    def __missing__(self, key):
        return self.setdefault(key, len(self) + 1)


def parts_of(name):
    """The place, the function and the line."""
    place, _, rest = name.partition(":")
    place, rest = (place, rest) if place in PLACES else ("app", name)
    function, _, line = rest.partition("@")
    return place, function, int(line or 0)


def functions_of(sample):
    return [parts_of(name)[1] for name in sample.stack]


def write_recording(samples, kind="Cpu", path="snag.data", source="app.c", title="snag record"):
    strings, modules, frames, stacks, threads = (Numbering() for _ in range(5))
    stack_ids = {}
    for stack in dict.fromkeys(tuple(sample.stack) for sample in samples):
        caller = 0
        for name in stack:
            caller = stacks[caller, frames[name]]
        stack_ids[stack] = caller
    rows = [{"delay_ns": s.time_ns, "thread": threads[s.tid], "stack": stack_ids[tuple(s.stack)]} for s in samples]
    parts = [parts_of(name) for name in frames]
    definitions = {
        "frames": [
            {
                "address": 4096,
                "module_address": 4096,
                "function": strings[function],
                "module": modules[PLACES[place][0]],
                "file": strings[source] if line else 0,
                "line": line,
                "kind": PLACES[place][1],
                "inlined": place == "inlined",
            }
            for place, function, line in parts
        ],
        "languages": [PLACES[place][2] for place, _, _ in parts],
        "modules": [{"name": strings[name], "path": strings[name], "build_id": 0} for name in modules],
        "branches": [byte for caller, frame in stacks for byte in (*leb128(caller), 1, *leb128(frame))],
        "threads": [
            {"pid": PID, "tid": tid, "comm": strings[f"worker{tid}"], "process_comm": strings["app"], "cgroup": 0}
            for tid in threads
        ],
    }
    start = {"profile": kind, "period_ns": PERIOD_NS * (kind in ("Cpu", "Wall")), "command_line": strings[title]}
    definitions["strings"] = list(strings)
    body = {"samples": rows, "weights": [sample.weight for sample in samples]}
    records = [
        {"version": 1, "definitions": definitions, "body_type": "Start", "body": start},
        {"body_type": "Samples", "body": body},
        {"body_type": "Summary", "body": {"events": len(samples)}},
    ]
    encode(path, [{"time_ns": START_NS, **record} for record in records])


def random_samples(seed, count=600, heaviest=1):
    """Three threads over three seconds. So few names make for recursion, and for stacks that part and meet again."""
    chance = random.Random(seed)
    trunk = ["_start", "libc:start_main", "boot", "setup", "main", "serve"]
    names = ["parse", "inlined:parse", "lex", "emit", "inlined:peek", "libc:read", "hash"]
    kernel = ["kernel:entry", "kernel:vfs_read", "kernel:schedule"]
    return [
        Sample(
            trunk + chance.choices(names, k=chance.randrange(6)) + kernel[: chance.choice([0, 0, 1, 3])],
            chance.randint(1, heaviest),
            heaviest + 3 * 10**9 * number // count,
            PID + chance.randrange(3),
        )
        for number in range(count)
    ]
