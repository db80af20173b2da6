"""snag serve, judged by a client that has only the official flatc's bindings."""

import contextlib
import os
import re
import signal
import socket
import stat
import struct
import sys
from pathlib import Path

import pytest
from harness import NOBODY, ROOT, TIMEOUT, folded, run, snag, wait_until
from orders import SOURCE, line_of
from puppets import paused
from service_client import Client, bindings, names, pack_request, python_value, python_values, serve

SOCKET = "snag.sock"


@pytest.fixture
def server(start, shop):
    return serve(start, "-p", shop.pid)


@pytest.fixture
def client(server):
    with Client(SOCKET) as connected:
        yield connected


def stop_at(client, shop, probe="price", order=3, **fields):
    client.call("AddBreakpoint", probe=probe, **fields)
    shop.send(f"order {order}")
    return client.event("BreakpointHit")


def step(client, thread, mode, **fields):
    client.call(
        "StepInvocation", invocationId=thread, stepId=77, mode=getattr(bindings().StepMode, mode), **fields
    )
    done = client.event("StepCompleted")
    assert (done.stepId, done.status) == (77, None)
    return done


def place(event):
    return event.invocation.frames[0].function, event.invocation.frames[0].line


class RecordingClient(Client):
    def __init__(self, path):
        super().__init__(path)
        self.called, self.heard = set(), set()

    def call(self, call, /, **fields):
        reply = super().call(call, **fields)
        self.called.add(call)
        return reply

    def event(self, name, where=lambda event: True):
        event = super().event(name, where)
        self.heard.add(name)
        return event


def look_around(client, shop, program):
    [context] = client.call("ListContexts").contexts
    assert (context.pid, context.comm) == (shop.pid, "orders")
    module = client.call("GetModule", contextId=context.contextId, name="orders").module
    assert module.path == str(program) and module.functionCount > 5
    assert module.buildId in run("readelf", "-n", program).stdout

    [found] = client.call("ResolveFunction", module="orders", name="price").functions
    function = client.call(
        "GetFunction", contextId=found.contextId, moduleId=found.moduleId, ordinal=found.ordinal
    ).function
    address, size = re.search(r"(\w+) (\w+) T price", run("nm", "-S", program).stdout).groups()
    assert (function.address - module.bias, function.size) == (int(address, 16), int(size, 16))
    assert function.signature == "int price(struct order *order, int count)"
    with open(f"/proc/{shop.pid}/mem", "rb", buffering=0) as memory:
        assert bytes(function.code) == os.pread(memory.fileno(), function.size, function.address)
    assert client.call("CompleteFunction", prefix="pric").names == ["price"]

    [thread] = client.call("ListInvocations").invocations
    assert (thread.tid, thread.frames) == (shop.pid, [])
    [thread] = client.call("SuspendInvocations").invocations
    assert "main" in [frame.function for frame in thread.frames]
    client.call("ResumeInvocations")


def edit_at_a_stop(client, shop):
    hit = stop_at(client, shop, "price if count == 3")
    resolved = client.event("BreakpointResolved")
    assert (resolved.breakpoint.breakpointId, resolved.function) == (hit.breakpointId, "price")
    assert python_values(hit.arguments)["order"]["item"] == "tea"
    thread = {"invocationId": hit.invocation.invocationId}
    assert python_value(client.call("GetInvocationLocal", name="count", **thread).value) == 3
    assert python_value(client.call("SetInvocationLocal", name="count", value="2 + 3", **thread).value) == 5
    assert python_value(client.call("Evaluate", expression="order->next->cost * count", **thread).value) == 35
    assert python_values(client.call("ListInvocationLocals", frameIndex=1, **thread).locals)["spare"]["item"] == "jam"
    registers = {one.name: one.value for one in client.call("GetRegisters", **thread).registers}
    assert registers["rip"] == hit.invocation.frames[0].address
    [listed] = client.call("ListBreakpoints").breakpoints
    assert (listed.probe, listed.hitCount) == ("price if count == 3", 1)
    subject = bindings().EvaluateT()
    subject.expression = "struct order"
    assert client.call("DescribeType", subject=subject).size == 40
    text = client.call("Evaluate", expression="order->item", **thread).value.bits
    assert bytes(client.call("ReadMemory", address=text, size=4, **thread).bytes) == b"tea\0"
    assert client.call("Disassemble", address=registers["rip"], count=1).instructions[0].label.startswith("price")
    disable = bindings().BreakpointChange.Disable
    assert client.call("ChangeBreakpoint", breakpointId=hit.breakpointId, change=disable).breakpoint.disabled
    client.call("RemoveBreakpoint", breakpointId=hit.breakpointId)
    client.call("AddBreakpoint", probe="tax", logs=True, logged=["amount + 1"], oneShot=True)
    assert python_value(step(client, hit.invocation.invocationId, "Out").result) == 55
    assert python_values(client.event("BreakpointLogged").values) == {"amount + 1": 51}
    client.call("ResumeInvocations", invocationIds=[hit.invocation.invocationId])
    assert shop.read_line() == "total 55"


def miss_a_stop(server, client, shop):
    added = client.call("AddBreakpoint", probe="price").breakpoint
    with paused(server):
        shop.send("order 1")
        assert shop.read_line() == "total 11"
    assert client.event("StopsMissed").count == 1
    client.call("RemoveBreakpoint", breakpointId=added.breakpointId)


def provoke_a_warning(start, client, shop):
    added = client.call("AddBreakpoint", probe="price").breakpoint
    gdb = start("gdb", "-nx", "-q", "--readnever", "-p", shop.pid)
    assert f"gdb (pid {gdb.pid}) is debugging" in client.event("Warning").text
    gdb.finish()
    client.call("RemoveBreakpoint", breakpointId=added.breakpointId)


def profile(client, shop):
    client.call("StartProfiling")
    shop.send("burn")
    assert shop.read_line() == "burnt"
    reply = client.call("StopProfiling")
    Path("profile.data").write_bytes(bytes(reply.capture))
    stacks = folded(snag("report", "--format", "folded", "profile.data").stdout)
    assert sum(weight for _, weight in stacks) == reply.sampleCount
    assert any("burn" in frames for frames, _ in stacks)


def test_every_request_and_every_event(start, shop, program, plugin):
    server = serve(start)
    with RecordingClient(SOCKET) as client:
        status = client.call("GetStatus")
        assert (status.protocol, status.sessionCount, status.waiting) == (1, 1, False)
        client.call("AddTarget", pid=shop.pid)
        assert client.event("ContextRegistered").pid == shop.pid
        look_around(client, shop, program)
        edit_at_a_stop(client, shop)
        miss_a_stop(server, client, shop)
        profile(client, shop)
        provoke_a_warning(start, client, shop)

        shop.send(f"load {plugin}\ncrowd 1")
        client.event("ModuleLoaded", lambda event: event.module.name == plugin.name)
        tid = client.event("InvocationRegistered", lambda event: event.invocation.tid != shop.pid).invocation.tid
        client.event("InvocationUnregistered", lambda event: event.invocation.tid == tid)
        client.call("DropTarget", pid=shop.pid)
        client.event("ModuleUnloaded", lambda event: event.module.name == plugin.name)
        assert client.event("ContextUnregistered").pid == shop.pid

        pid = client.call("Launch", arguments=[str(program), "exit 7"]).pid
        assert client.call("GetStatus").waiting
        client.call("MakeReady")
        client.event("ContextUnregistered", lambda event: event.pid == pid)
        end = client.event("TargetsEnded")
        assert (end.launched, end.exitStatus) == (True, 7)

        server.popen.send_signal(signal.SIGTERM)
        client.event("ServiceShutdown")
        assert client.called == set(names("Call").values()) - {"NONE"}
        assert client.heard == set(names("Event").values()) - {"NONE"}
    server.finish()
    assert not os.path.exists(SOCKET)
    assert shop.finish().stdout == "loaded\ntotal 11\n"


def test_every_step_mode(client, shop):
    hit = stop_at(client, shop, f"orders.c:{line_of('price begins')}", oneShot=True)
    thread = hit.invocation.invocationId
    assert place(step(client, thread, "Over")) == ("price", line_of("price begins") + 1)
    at_call = step(client, thread, "ToLine", file=str(SOURCE), line=line_of("after the loop"))
    assert step(client, thread, "Instruction").invocation.frames[0].address > at_call.invocation.frames[0].address
    inside = step(client, thread, "Into")
    assert place(inside) == ("tax", line_of("in tax"))
    back = inside.invocation.frames[1].address
    assert step(client, thread, "ToAddress", address=back).invocation.frames[0].address == back
    assert python_value(step(client, thread, "Out").result) == 33


def test_a_failed_request_leaves_the_connection_alive(client):
    [thread] = client.call("ListInvocations").invocations
    running = {"invocationId": thread.invocationId}
    for call, fields, code in [
        ("StepInvocation", running, "FailedPrecondition"),
        ("GetInvocationLocal", running, "FailedPrecondition"),
        ("StopProfiling", {}, "FailedPrecondition"),
        ("RemoveBreakpoint", {"breakpointId": 999}, "NotFound"),
        ("GetModule", {"contextId": 999999}, "NotFound"),
        ("AddBreakpoint", {"probe": "price if ("}, "InvalidArgument"),
        ("AddTarget", {}, "InvalidArgument"),
    ]:
        assert client.refused(call, **fields).code == code, call
    assert "price" in client.refused("AddBreakpoint", probe="prise", mustResolve=True).message


def test_requests_with_every_field_absent_are_answered(client):
    for call in sorted(set(names("Call").values()) - {"NONE"}):
        request_id = client.send(call)
        while request_id not in client.responses:
            client.receive()
    assert client.call("GetStatus").protocol == 1


def test_sessions_share_state_and_each_takes_its_own_away(client, shop):
    with Client(SOCKET) as other:
        assert other.call("GetStatus").sessionCount == 2
        hit = stop_at(other, shop)
        assert client.event("BreakpointHit").breakpointId == hit.breakpointId
        assert [one.probe for one in client.call("ListBreakpoints").breakpoints] == ["price"]
        assert client.call("SuspendInvocations").invocations[0].suspensionDepth == 2
    wait_until(lambda: client.call("GetStatus").sessionCount == 1, "the other session to close")
    assert client.call("ListBreakpoints").breakpoints == []
    assert client.call("ListInvocations").invocations[0].suspensionDepth == 1
    client.close()
    shop.send("order 1")
    assert [shop.read_line(), shop.read_line()] == ["total 33", "total 11"]


def test_wait_holds_the_command_until_every_session_is_ready(start, program):
    server = serve(start, "--wait", "--", program, "order 2", "exit 5")
    with Client(SOCKET) as first, Client(SOCKET) as second:
        second.call("GetStatus")
        first.call("MakeReady")
        assert first.call("GetStatus").waiting
        second.call("AddBreakpoint", probe="main")
        second.call("MakeReady")
        assert place(first.event("BreakpointHit"))[0] == "main"
        first.call("ResumeInvocations")
        assert second.event("TargetsEnded").exitStatus == 5
        second.event("ServiceShutdown")
    assert server.finish(5).stdout == "open\ntotal 22\n"


def test_wait_is_aborted_when_the_clients_leave(start, program):
    server = serve(start, "--wait", "--", program, "order 2")
    with Client(SOCKET) as client:
        assert client.call("GetStatus").waiting
    result = server.finish(1)
    assert "left" in result.stderr and result.stdout == ""


def test_a_client_that_floods_and_does_not_read_stalls_only_itself(client, shop):
    with Client(SOCKET) as slow:
        slow.socket.settimeout(0.5)
        request, sent = pack_request(1, "ListContexts"), 0
        with pytest.raises(TimeoutError):
            for sent in range(1_000_000):
                slow.socket.sendall(request)
        stop_at(client, shop)
        client.call("ResumeInvocations")
        assert shop.read_line() == "total 33"
        slow.socket.settimeout(TIMEOUT)
        responses = 0
        while responses < sent:
            slow.receive()
            responses += slow.responses.pop(1, None) is not None


def test_a_client_that_falls_far_behind_is_dropped_and_its_thread_released(server, client, shop):
    with Client(SOCKET) as slow:
        stop_at(slow, shop)
        for _ in range(100):
            added = client.call("AddBreakpoint", probe=f"tax if amount <{' ' * 900_000}0").breakpoint
            client.call("RemoveBreakpoint", breakpointId=added.breakpointId)
            if client.call("GetStatus").sessionCount == 1:
                break
        server.wait_for_error_text("unread")
        assert shop.read_line() == "total 33"


def test_a_profile_may_not_sample_faster_than_record_may(client):
    assert "more than 20000 samples" in client.refused("StartProfiling", hertz=20001).message
    assert not client.call("GetStatus").profiling


def test_a_dropped_process_takes_its_named_threads_with_it(start, puppet, bpf):
    target = puppet()
    first, second = target.order("thread"), target.order("thread")
    serve(start, "-t", first)
    with Client(SOCKET) as client:
        client.call("DropTarget", pid=target.pid)
        client.call("AddTarget", tid=second)
        assert [thread.tid for thread in client.call("ListInvocations").invocations] == [second]


def test_frames_may_come_in_any_pieces(client):
    for byte in pack_request(5, "GetStatus"):
        client.socket.sendall(bytes([byte]))
    client.socket.sendall(pack_request(6, "GetStatus") + pack_request(7, "GetStatus"))
    assert [client.reply(number).protocol for number in (5, 6, 7)] == [1, 1, 1]


def refusal(client):
    while 0 not in client.responses:
        client.receive()
    status = client.responses.pop(0).status
    return names("Code")[status.code], status.message


def test_a_malformed_frame_is_refused_and_the_connection_lives_on(client):
    for body in (b"", b"\xff" * 40, pack_request(1, "AddBreakpoint", probe="price")[4:-8]):
        client.socket.sendall(struct.pack("<I", len(body)) + body)
        code, message = refusal(client)
        assert code == "InvalidArgument" and "malformed" in message
    assert client.call("ListBreakpoints").breakpoints == []


def test_an_oversized_frame_closes_the_connection(client):
    client.socket.sendall(struct.pack("<I", 1 << 20))
    assert refusal(client)[0] == "ResourceExhausted"
    with pytest.raises(EOFError):
        client.event("ServiceShutdown")
    with Client(SOCKET) as other:
        assert other.call("GetStatus").sessionCount == 1


def test_one_client_too_many_is_refused(server):
    with contextlib.ExitStack() as stack:
        for count in range(1, 65):
            assert stack.enter_context(Client(SOCKET)).call("GetStatus").sessionCount == count
        code, message = refusal(stack.enter_context(Client(SOCKET)))
    assert code == "ResourceExhausted" and "64 clients" in message


def test_another_user_is_refused_even_if_the_mode_is_opened(server, tmp_path):
    assert stat.S_IMODE(os.stat(SOCKET).st_mode) == 0o600
    tmp_path.chmod(0o755)
    bindings()

    def connect_as_nobody():
        os.seteuid(NOBODY)
        try:
            return Client(SOCKET)
        finally:
            os.seteuid(0)

    with pytest.raises(PermissionError):
        connect_as_nobody()
    os.chmod(SOCKET, 0o666)
    with connect_as_nobody() as stranger:
        assert refusal(stranger)[0] == "PermissionDenied"
        with pytest.raises(EOFError):
            stranger.receive()


def test_only_a_dead_socket_is_replaced(start, bpf):
    Path("notes").write_text("kept")
    assert "not a socket" in snag("serve", "--socket", "notes", status=1).stderr
    assert Path("notes").read_text() == "kept"
    with socket.socket(socket.AF_UNIX) as dead:
        dead.bind(SOCKET)
    serve(start, "--wait")
    assert "in use" in snag("serve", "--socket", SOCKET, status=1).stderr
    with Client(SOCKET) as client:
        assert client.call("GetStatus").waiting


def test_the_client_in_the_manual(start, program):
    page = (ROOT / "docs" / "service.md").read_text()
    flags = re.search(r"^flatc (.*) schemas/service.fbs$", page, re.M)[1].split()
    run("flatc", *flags, ROOT / "schemas" / "service.fbs")
    Path("client.py").write_text(re.search(r"```python\n(.*?)```", page, re.S)[1])
    server = serve(start, "--wait", "--", program, "order 2")
    assert run(sys.executable, "client.py", SOCKET, "price").stdout.split()[:4] == ["price", "serve", "obey", "main"]
    assert server.finish().stdout == "open\ntotal 22\n"
