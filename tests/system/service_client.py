"""A client of the debug service that knows the messages only through the bindings of the official flatc.

    client = Client("snag.sock")
    client.call("AddBreakpoint", probe="parse").breakpoint.breakpointId
    hit = client.event("BreakpointHit")

Fields have the bindings' names, in camel case. What comes back has str for strings and [] for absent vectors.
"""

import functools
import socket
import struct
import tempfile
import types
from pathlib import Path

import flatbuffers
from harness import ROOT, SNAG, TIMEOUT, run


@functools.cache
def bindings():
    module = types.ModuleType("service_generated")
    with tempfile.TemporaryDirectory() as folder:
        flags = ["--python", "--gen-object-api", "--gen-all", "--gen-onefile"]
        run("flatc", *flags, "-o", folder, ROOT / "schemas" / "service.fbs")
        exec((Path(folder) / "service_generated.py").read_text(), module.__dict__)
    return module


def names(enum):
    """The names of an enum's values, or of a union's members, by number."""
    return {number: name for name, number in vars(getattr(bindings(), enum)).items() if not name.startswith("_")}


def plain(item):
    """Turns an unpacked message's bytes into str and its absent vectors into [], in place."""
    if isinstance(item, bytes):
        return item.decode(errors="replace")
    if hasattr(item, "tolist"):
        return item.tolist()
    if isinstance(item, list):
        return [plain(one) for one in item]
    for name, field in getattr(item, "__dict__", {}).items():
        is_vector = hasattr(getattr(bindings(), type(item).__name__[:-1]), f"{name[0].upper()}{name[1:]}Length")
        setattr(item, name, [] if is_vector and field is None else plain(field))
    return item


def python_value(value):
    """A Value as the command line's JSON would show it, but with pointers as numbers."""
    kind = names("ValueKind")[value.kind]
    if kind in ("Signed", "Word", "Float"):
        return struct.unpack("<d" if kind == "Float" else "<q", struct.pack("<Q", value.bits))[0]
    if kind in ("String", "Enum"):
        return bytes(value.text).decode(errors="replace")
    if kind == "Struct":
        return python_values(value.members)
    if kind == "Array":
        return [python_value(member) for member in value.members]
    return {"Unavailable": None, "Bool": bool(value.bits)}.get(kind, value.bits)


def python_values(values):
    return {value.name: python_value(value) for value in values}


def pack_request(request_id, call, /, **fields):
    request = bindings().RequestT()
    request.requestId = request_id
    request.callType = getattr(bindings().Call, call)
    request.call = getattr(bindings(), f"{call}T")()
    for name, value in fields.items():
        assert hasattr(request.call, name), f"{call} has no field {name}"
        setattr(request.call, name, value)
    builder = flatbuffers.Builder(0)
    builder.FinishSizePrefixed(request.Pack(builder))
    return bytes(builder.Output())


class ServiceError(Exception):
    """A response with a status. `code` is its name, such as "NotFound"."""

    def __init__(self, status):
        self.code, self.message = names("Code")[status.code], status.message
        super().__init__(f"{self.code}: {self.message}")


class Client:
    def __init__(self, path):
        self.socket = socket.socket(socket.AF_UNIX)
        self.socket.settimeout(TIMEOUT)
        self.socket.connect(str(path))
        self.stream = self.socket.makefile("rb")
        self.last_id = 0
        self.responses = {}
        self.events = []  # (name, event), for those that event() has not given yet

    def close(self):
        self.stream.close()
        self.socket.close()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

    def send(self, call, /, **fields):
        """Sends a request without waiting, and gives its id."""
        self.last_id += 1
        self.socket.sendall(pack_request(self.last_id, call, **fields))
        return self.last_id

    def receive(self):
        """Takes in one packet. Raises EOFError once the service has closed the connection."""
        prefix = self.stream.read(4)
        if not prefix:
            raise EOFError("the service closed the connection")
        data = prefix + self.stream.read(struct.unpack("<I", prefix)[0])
        packet = plain(bindings().PacketT.InitFromObj(bindings().Packet.GetRootAs(data, len(prefix))))
        if packet.response:
            self.responses[packet.response.requestId] = packet.response
        else:
            self.events.append((names("Event")[packet.eventType], packet.event))

    def reply(self, request_id):
        """Waits for a response. Gives its reply, which may be None, or raises ServiceError."""
        while request_id not in self.responses:
            self.receive()
        response = self.responses.pop(request_id)
        if response.status:
            raise ServiceError(response.status)
        return response.reply

    def call(self, call, /, **fields):
        return self.reply(self.send(call, **fields))

    def refused(self, call, /, **fields):
        """Gives the ServiceError of a request that must fail."""
        try:
            self.call(call, **fields)
        except ServiceError as error:
            return error
        raise AssertionError(f"{call} {fields} succeeded")

    def event(self, name, where=lambda event: True):
        """Waits for the oldest such event, and leaves the others for later."""
        seen = 0
        while True:
            while seen == len(self.events):
                self.receive()
            if self.events[seen][0] == name and where(self.events[seen][1]):
                return self.events.pop(seen)[1]
            seen += 1


def serve(start, *arguments, path="snag.sock", **options):
    """Starts snag serve by way of the `start` fixture, and gives its Process once it listens."""
    return start(SNAG, "serve", "--socket", path, *arguments, **options).wait_for_error_text("listening")
