"""Captures as flatc reads and writes them, so that snag's own code is not the judge of its format."""

import json
import struct
import tempfile
from pathlib import Path

from harness import ROOT, folded, run, snag

SCHEMA = ROOT / "schemas" / "capture.fbs"


def split(data):
    """The size-prefixed records of a capture."""
    records, at = [], 0
    while at < len(data):
        end = at + 4 + struct.unpack_from("<I", data, at)[0]
        records.append(data[at:end])
        at = end
    return records


def convert(parts, ending, flags, converted_ending):
    with tempfile.TemporaryDirectory() as folder:
        paths = [Path(folder, f"{number}{ending}") for number in range(len(parts))]
        for path, part in zip(paths, parts):
            path.write_bytes(part)
        run("flatc", "--size-prefixed", "-o", folder, *flags, *paths)
        return [path.with_suffix(converted_ending).read_bytes() for path in paths]


def decode(path):
    texts = convert(split(Path(path).read_bytes()), ".bin", ["--json", "--strict-json", SCHEMA, "--"], ".json")
    return [json.loads(text) for text in texts]


def encode(path, records, schema=SCHEMA):
    texts = [json.dumps(record).encode() for record in records]
    Path(path).write_bytes(b"".join(convert(texts, ".json", ["--binary", schema], ".bin")))


def leb128(number):
    return [number] if number < 128 else [number & 127 | 128, *leb128(number >> 7)]


def profile(stacks, comm="app", period_ns=1000000):
    """The records of a CPU profile of {(outermost, ..., innermost): samples}. A name is also its module's."""
    names = sorted({name for stack in stacks for name in stack})
    ids = {name: number for number, name in enumerate(names, 1)}
    frame = {"address": 4096, "module_address": 4096, "file": 0, "line": 0, "kind": "Native", "inlined": False}
    branches, samples, last_stack = [], [], 0
    for stack, count in stacks.items():
        branches += [byte for number in (0, len(stack), *map(ids.get, stack)) for byte in leb128(number)]
        last_stack += len(stack)
        samples += [{"delay_ns": 1000, "thread": 1, "stack": last_stack}] * count
    comm_id = len(names) + 1
    definitions = {
        "strings": [*names, comm],
        "modules": [{"name": number, "path": number, "build_id": 0} for number in ids.values()],
        "frames": [{**frame, "function": number, "module": number} for number in ids.values()],
        "branches": branches,
        "threads": [{"pid": 7, "tid": 8, "comm": comm_id, "process_comm": comm_id, "cgroup": 0}],
    }
    return [
        {"version": 1, "body_type": "Start", "body": {"profile": "Cpu", "period_ns": period_ns}},
        {"definitions": definitions, "body_type": "Samples", "body": {"samples": samples}},
        {"body_type": "Summary", "body": {"events": len(samples)}},
    ]


def report(format_name, *arguments, **options):
    return snag("report", "--format", format_name, *arguments, **options).stdout


def total(*arguments, **options):
    return sum(weight for _, weight in folded(report("folded", *arguments, **options)))
