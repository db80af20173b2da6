"""A stand-in for Pyroscope on loopback: push.v1.PusherService/Push over Connect, with the server's default limits.

It follows api/push/v1/push.proto, pkg/distributor/distributor.go and pkg/validation in Pyroscope's source.
"""

import gzip
import json
import re
import ssl
import threading
import time
import uuid
from collections import Counter, defaultdict
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

PROCEDURE = "/push.v1.PusherService/Push"
MOST_LABELS, LONGEST_LABEL_VALUE = 30, 2048
MOST_STACKS, LARGEST_BURST = 16000, 2 << 20
OLDEST_SECONDS, NEWEST_SECONDS = 3600, 600


def varints(data):
    numbers, at = [], 0
    while at < len(data):
        number, at = varint_at(data, at)
        numbers.append(number)
    return numbers


def varint_at(data, at):
    number = shift = 0
    while data[at] & 0x80:
        number |= (data[at] & 0x7F) << shift
        shift, at = shift + 7, at + 1
    return number | data[at] << shift, at + 1


def fields(data):
    """A protobuf message, as a list of values for each field number."""
    found, at = defaultdict(list), 0
    while at < len(data):
        key, at = varint_at(data, at)
        value, at = varint_at(data, at)
        assert key & 7 in (0, 2), "an unexpected wire type"
        if key & 7 == 2:
            assert at + value <= len(data), "a field is cut short"
            value, at = data[at:at + value], at + value
        found[key >> 3].append(value)
    return found


class Profile:
    """One pprof profile with the labels of its series. What Pyroscope would refuse is an AssertionError."""

    def __init__(self, pairs, sample):
        self.labels = dict(pairs)
        assert len(self.labels) == len(pairs) <= MOST_LABELS, "duplicate labels, or too many"
        assert re.fullmatch(r"[a-zA-Z_:][\w:]*", self.labels.get("__name__", ""), re.A), "invalid metric name"
        assert self.labels.get("service_name"), "service name is not provided"
        for name, value in pairs:
            assert re.fullmatch(r"[a-zA-Z_]\w*", name, re.A) and len(value.encode()) <= LONGEST_LABEL_VALUE, name
        self.raw, self.id = sample[1][0], uuid.UUID(sample[2][0].decode())
        plain = gzip.decompress(self.raw)
        self.size, message = len(plain), fields(plain)
        self.strings = [text.decode() for text in message[6]]
        self.types = [tuple(self.strings[kind[n][0]] for n in (1, 2)) for kind in map(fields, message[1])]
        self.time_ns, self.duration_ns = message[9][0], message[10][0]
        assert self.strings[0] == "" and not any("-" in name for name, _ in self.types), "malformed profile"
        assert -NEWEST_SECONDS < time.time() - self.time_ns / 1e9 < OLDEST_SECONDS, "outside the ingestion window"
        assert len(message[2]) <= MOST_STACKS, "exceeds the samples count limit"
        self.read_samples(message)

    def read_samples(self, message):
        functions = {function[1][0]: self.strings[function[2][0]] for function in map(fields, message[5])}
        names = {place[1][0]: functions[fields(place[4][0])[1][0]] for place in map(fields, message[4])}
        self.stacks, self.weight, self.has_sample_labels = Counter(), 0, False
        for sample in map(fields, message[2]):
            assert len(sample[2]) == len(self.types), "sample value length mismatch"
            self.stacks[tuple(names[place] for place in reversed(varints(sample[1][0])))] += sample[2][0]
            self.weight += sample[2][1]
            self.has_sample_labels |= bool(sample[3])


def profiles_in(body):
    profiles = []
    for series in map(fields, fields(body)[1]):
        pairs = [(pair[1][0].decode(), pair[2][0].decode()) for pair in map(fields, series[1])]
        profiles += [Profile(pairs, fields(sample)) for sample in series[2]]
    assert profiles, "no profiles received"
    assert sum(profile.size for profile in profiles) <= LARGEST_BURST, "push rate limit exceeded"
    return profiles


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def log_message(self, *_):
        pass

    def answer(self, status, message=None, headers=None):
        body = json.dumps({"code": "unknown", "message": message}).encode() if message else b""
        self.send_response(status)
        kind = "application/json" if message else "application/proto"
        for name, value in {"Content-Type": kind, "Content-Length": len(body), **(headers or {})}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def do_POST(self):
        store = self.server
        body = self.rfile.read(int(self.headers["Content-Length"]))
        store.calls.append((time.monotonic(), self.headers))
        if store.setbacks:
            store.setbacks.pop(0)(self)
        elif self.path != store.prefix + PROCEDURE:
            self.answer(404)
        elif self.headers["Content-Type"] != "application/proto":
            self.answer(415)
        else:
            self.take(body)

    def take(self, body):
        try:
            self.server.profiles += profiles_in(body)
        except (AssertionError, LookupError, ValueError, OSError) as error:
            self.answer(400, repr(error))
        else:
            self.answer(200)


def answering(*arguments, **options):
    return lambda handler: handler.answer(*arguments, **options)


def hanging_up(handler):
    handler.close_connection = True


def hanging(handler):
    handler.server.is_closed.wait()
    hanging_up(handler)


class Store(ThreadingHTTPServer):
    """It has its port from the start, but refuses connections until it is opened.

    Each of `setbacks` deals with one call, in place of the store.
    """

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler, bind_and_activate=False)
        self.socket.bind(self.server_address)
        self.port = self.socket.getsockname()[1]
        self.url, self.prefix = f"http://127.0.0.1:{self.port}", ""
        self.profiles, self.calls, self.setbacks = [], [], []
        self.is_closed = threading.Event()
        self.thread = threading.Thread(target=self.serve_forever, args=[0.02], daemon=True)

    def open(self, certificate=None):
        if certificate:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(certificate)
            self.socket = context.wrap_socket(self.socket, server_side=True)
        self.server_activate()
        self.thread.start()
        return self

    def server_close(self):
        self.is_closed.set()
        if self.thread.is_alive():
            self.shutdown()
        super().server_close()

    def stacks(self):
        return sum((profile.stacks for profile in self.profiles), Counter())
