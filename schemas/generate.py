"""generate.py NAME.bfbs writes NAME.fbs.h and NAME.fbs.c beside it. flat.h describes the result."""

import re
import struct
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Iterator

from reflection import Base, Enum, Field, Object, Schema, read_schema

# The C type, and the code of Python's struct module.
SCALARS = {
    Base.BOOL: ("bool", "?"),
    Base.BYTE: ("int8_t", "b"),
    Base.UBYTE: ("uint8_t", "B"),
    Base.SHORT: ("int16_t", "h"),
    Base.USHORT: ("uint16_t", "H"),
    Base.INT: ("int32_t", "i"),
    Base.UINT: ("uint32_t", "I"),
    Base.LONG: ("int64_t", "q"),
    Base.ULONG: ("uint64_t", "Q"),
    Base.FLOAT: ("float", "f"),
    Base.DOUBLE: ("double", "d"),
}
REFERENCE_SIZE = 4


def snake(name: str) -> str:
    return re.sub(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])", "_", name).lower()


def c_name(qualified: str) -> str:
    *namespace, name = qualified.split(".")
    return "_".join([*(namespace[1:] or ["wire"]), snake(name)])


@dataclass
class Element:
    """What a field holds, or each element of it."""

    kind: str
    c_type: str
    size: int = REFERENCE_SIZE
    alignment: int = REFERENCE_SIZE
    descriptor: str = "NULL"


def element_of(schema: Schema, field: Field) -> Element:
    repeated = field.type.base in (Base.VECTOR, Base.ARRAY)
    base = field.type.element if repeated else field.type.base
    if base in SCALARS:
        c_type, code = SCALARS[base]
        size = struct.calcsize(f"<{code}")
        return Element("FLAT_BOOL" if base == Base.BOOL else "FLAT_SCALAR", c_type, size, size)
    if base == Base.STRING:
        return Element("FLAT_STRING", "const char *")
    if base == Base.OBJECT:
        target = schema.objects[field.type.index]
        name = c_name(target.name)
        if target.is_struct:
            return Element("FLAT_STRUCT", f"struct {name}", target.size, target.alignment)
        return Element("FLAT_TABLE", f"struct {name}", descriptor=f"&{name}_type")
    if repeated:
        sys.exit(f"{field.name}: a vector of unions has no C form; wrap the union in a table")
    name = c_name(schema.enums[field.type.index].name)
    return Element("FLAT_UNION", f"struct {name}", descriptor=f"&{name}_type")


def stored_fields(table: Object) -> list[Field]:
    """A union's kind is part of the union's C struct."""
    return [field for field in table.fields if field.type.base != Base.UNION_KIND]


def members(schema: Schema, union: Enum) -> Iterator[tuple[str, int, str]]:
    for one in union.values[1:]:
        if one.member.base != Base.OBJECT or schema.objects[one.member.index].is_struct:
            sys.exit(f"{union.name}.{one.name}: the members of a union must be tables")
        yield snake(one.name), one.value, c_name(schema.objects[one.member.index].name)


def declare_enum(schema: Schema, enum: Enum) -> Iterator[str]:
    name = c_name(enum.name)
    yield f"enum {name}{'_kind' if enum.is_union else ''} {{"
    yield from (f"    {name.upper()}_{snake(one.name).upper()} = {one.value}," for one in enum.values)
    yield "};\n"
    if enum.is_union:
        yield f"struct {name} {{\n    uint8_t kind;\n    union {{\n        const void *member;"
        yield from (f"        const struct {table} *{member};" for member, _, table in members(schema, enum))
        yield f"    }};\n}};\nextern const struct flat_type {name}_type;\n"


def declare_struct(schema: Schema, record: Object) -> Iterator[str]:
    name = c_name(record.name)
    yield f"struct __attribute__((aligned({record.alignment}))) {name} {{"
    for field in record.fields:
        bounds = f"[{field.type.length}]" if field.type.base == Base.ARRAY else ""
        element = element_of(schema, field)
        # A struct is copied whole, so any byte can turn up in it, and most are not valid in a bool.
        yield f"    {'uint8_t' if element.kind == 'FLAT_BOOL' else element.c_type} {field.name}{bounds};"
    yield "};"
    for field in record.fields:
        yield f'_Static_assert(offsetof(struct {name}, {field.name}) == {field.offset}, "the layout of the schema");'
    yield f'_Static_assert(sizeof(struct {name}) == {record.size}, "the size of the schema");\n'


def declare_table(schema: Schema, table: Object) -> Iterator[str]:
    name = c_name(table.name)
    yield f"struct {name} {{"
    for field in stored_fields(table):
        element = element_of(schema, field)
        if field.type.base == Base.VECTOR:
            yield f"    {element.c_type} const *{field.name};\n    size_t {field.name}_count;"
        elif field.type.base == Base.OBJECT:
            yield f"    const {element.c_type} *{field.name};"
        else:
            yield f"    {element.c_type} {field.name};"
    if not table.fields:
        yield "    char unused;"
    yield f"}};\nextern const struct flat_type {name}_type;\n"


def nesting(schema: Schema, record: Object) -> int:
    """How deeply structs lie inside this one; C wants the inner ones first."""
    inner = (field.type.index for field in record.fields if Base.OBJECT in (field.type.base, field.type.element))
    return 1 + max((nesting(schema, schema.objects[index]) for index in inner), default=0)


def header(schema: Schema, file: str) -> Iterator[str]:
    own = [one for one in schema.objects if one.file == file]
    included = {one.file for one in schema.objects} | {one.file for one in schema.enums}
    yield '#pragma once\n\n#include "schemas/flat.h"'
    yield from (f'#include "{other}.h"' for other in sorted(included - {file}))
    yield ""
    yield from (f"struct {c_name(one.name)};" for one in own)
    yield ""
    for enum in schema.enums:
        if enum.file == file:
            yield from declare_enum(schema, enum)
    for record in sorted((one for one in own if one.is_struct), key=lambda one: nesting(schema, one)):
        yield from declare_struct(schema, record)
    for table in own:
        if not table.is_struct:
            yield from declare_table(schema, table)


def default_bits(field: Field) -> int:
    if field.type.base not in SCALARS:
        return 0
    code = SCALARS[field.type.base][1]
    if field.type.base in (Base.FLOAT, Base.DOUBLE):
        return int.from_bytes(struct.pack(f"<{code}", field.default_real), "little")
    return field.default_integer % (1 << 8 * struct.calcsize(f"<{code}"))


def describe_field(schema: Schema, owner: str, field: Field) -> str:
    element = element_of(schema, field)
    vector = field.type.base == Base.VECTOR
    count = f".vector = true, .count_offset = offsetof(struct {owner}, {field.name}_count), " if vector else ""
    return (
        f'.name = "{field.name}", .kind = {element.kind}, .id = {field.id}, .required = {int(field.required)}, '
        f".size = {element.size}, .alignment = {element.alignment}, .offset = offsetof(struct {owner}, {field.name}), "
        f"{count}.default_bits = {default_bits(field):#x}, .type = {element.descriptor}"
    )


def describe(schema: Schema, qualified: str, fields: list[str]) -> Iterator[str]:
    name = c_name(qualified)
    yield f"const struct flat_type {name}_type = {{"
    yield f'    .name = "{qualified.split(".")[-1]}",\n    .size = sizeof(struct {name}),'
    if qualified == schema.root and schema.identifier:
        yield f'    .identifier = "{schema.identifier}",'
    if fields:
        yield f"    .field_count = {len(fields)},\n    .fields = (const struct flat_field[]){{"
        yield from (f"        {{{field}}}," for field in fields)
        yield "    },"
    yield "};\n"


def source(schema: Schema, file: str) -> Iterator[str]:
    yield f'#include "{file}.h"\n'
    for table in schema.objects:
        if table.file == file and not table.is_struct:
            fields = [describe_field(schema, c_name(table.name), field) for field in stored_fields(table)]
            yield from describe(schema, table.name, fields)
    for union in schema.enums:
        if union.file == file and union.is_union:
            fields = [
                f'.name = "{member}", .kind = FLAT_TABLE, .id = {kind}, .type = &{name}_type'
                for member, kind, name in members(schema, union)
            ]
            yield from describe(schema, union.name, fields)


def main(path: Path) -> None:
    schema = read_schema(path.read_bytes())
    file = f"{path.stem}.fbs"
    for suffix, lines in ((".h", header(schema, file)), (".c", source(schema, file))):
        path.with_name(file + suffix).write_text("\n".join([f"/* Generated from {file}. */", *lines]))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
