"""Reads the binary form of a schema that `flatc --binary --schema` writes.

Debian ships neither FlatBuffers' reflection.fbs nor bindings for it, so the order of its fields is repeated here.
"""

from dataclasses import dataclass
from enum import IntEnum
from typing import Any

from flatbuffers import number_types as numbers  # type: ignore[import]
from flatbuffers.table import Table  # type: ignore[import]

Base = IntEnum(
    "Base",
    "NONE UNION_KIND BOOL BYTE UBYTE SHORT USHORT INT UINT LONG ULONG FLOAT DOUBLE STRING VECTOR OBJECT UNION ARRAY",
    start=0,
)

LAYOUTS = {
    "Schema": "objects enums file_ident file_ext root_table",
    "Object": "name fields is_struct minalign bytesize attributes documentation declaration_file",
    "Field": "name type id offset default_integer default_real deprecated required",
    "Type": "base_type element index fixed_length",
    "Enum": "name values is_union underlying_type attributes documentation declaration_file",
    "EnumVal": "name value object union_type",
}


class Node:
    """A table of the binary schema, with its fields by name."""

    def __init__(self, layout: str, data: bytes, reference: int) -> None:
        self.names = LAYOUTS[layout].split()
        self.table = Table(data, Table(data, 0).Indirect(reference))

    def _offset(self, name: str) -> int:
        return int(self.table.Offset(4 + 2 * self.names.index(name)))

    def has(self, name: str) -> bool:
        return self._offset(name) != 0

    def number(self, name: str, flags: Any, default: int = 0) -> Any:
        return self.table.Get(flags, self.table.Pos + self._offset(name)) if self.has(name) else default

    def flag(self, name: str) -> bool:
        return bool(self.number(name, numbers.BoolFlags))

    def text(self, name: str) -> str:
        return str(self.table.String(self.table.Pos + self._offset(name)).decode()) if self.has(name) else ""

    def child(self, name: str, layout: str) -> "Node":
        return Node(layout, self.table.Bytes, self.table.Pos + self._offset(name))

    def children(self, name: str, layout: str) -> list["Node"]:
        start, count = self.table.Vector(self._offset(name)), self.table.VectorLen(self._offset(name))
        return [Node(layout, self.table.Bytes, start + 4 * i) for i in range(count)]


@dataclass
class Type:
    base: Base
    element: Base  # of a vector or an array
    index: int  # among the schema's objects, or its enums
    length: int  # of an array


@dataclass
class Field:
    name: str
    type: Type
    id: int
    offset: int  # in a struct
    default_integer: int
    default_real: float
    required: bool


@dataclass
class Object:
    name: str
    file: str
    fields: list[Field]
    is_struct: bool
    alignment: int
    size: int


@dataclass
class Enumerator:
    name: str
    value: int
    member: Type


@dataclass
class Enum:
    name: str
    file: str
    values: list[Enumerator]
    is_union: bool


@dataclass
class Schema:
    objects: list[Object]
    enums: list[Enum]
    root: str
    identifier: str


def read_type(node: Node) -> Type:
    return Type(
        Base(node.number("base_type", numbers.Int8Flags)),
        Base(node.number("element", numbers.Int8Flags)),
        node.number("index", numbers.Int32Flags, -1),
        node.number("fixed_length", numbers.Uint16Flags),
    )


def read_field(node: Node) -> Field:
    return Field(
        node.text("name"),
        read_type(node.child("type", "Type")),
        node.number("id", numbers.Uint16Flags),
        node.number("offset", numbers.Uint16Flags),
        node.number("default_integer", numbers.Int64Flags),
        node.number("default_real", numbers.Float64Flags),
        node.flag("required"),
    )


def declaration_file(node: Node) -> str:
    return node.text("declaration_file").lstrip("/")


def read_object(node: Node) -> Object:
    fields = [read_field(field) for field in node.children("fields", "Field") if not field.flag("deprecated")]
    return Object(
        node.text("name"),
        declaration_file(node),
        sorted(fields, key=lambda field: field.id),
        node.flag("is_struct"),
        node.number("minalign", numbers.Int32Flags),
        node.number("bytesize", numbers.Int32Flags),
    )


def read_enumerator(node: Node) -> Enumerator:
    member = read_type(node.child("union_type", "Type"))
    return Enumerator(node.text("name"), node.number("value", numbers.Int64Flags), member)


def read_enum(node: Node) -> Enum:
    values = [read_enumerator(one) for one in node.children("values", "EnumVal")]
    return Enum(node.text("name"), declaration_file(node), values, node.flag("is_union"))


def read_schema(data: bytes) -> Schema:
    node = Node("Schema", data, 0)
    return Schema(
        [read_object(one) for one in node.children("objects", "Object")],
        [read_enum(one) for one in node.children("enums", "Enum")],
        node.child("root_table", "Object").text("name") if node.has("root_table") else "",
        node.text("file_ident"),
    )
