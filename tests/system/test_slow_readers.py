"""Whatever blocks snag's output or its downloads delays neither the target nor the end of the run."""

import os
import signal
import socket
import time
from pathlib import Path

import pytest
import threads
from harness import SNAG, TIMEOUT, events, wait_until
from puppets import children_of, full_pipe, summary
from servers import wait_for_listener
from service_client import Client

CALLS = 100_000


def has_ended(pid):
    try:
        return ") Z " in Path(f"/proc/{pid}/stat").read_text()
    except (FileNotFoundError, ProcessLookupError):
        return True


def test_each_call_is_shown_or_counted_as_lost(puppet, attach):
    target = puppet()
    tracer = attach("trace", "--json", "--buffer", "1M", "work", "-p", target.pid)
    # In bursts that the buffer holds, so that on a busy machine too it is the reader that falls behind, and not snag.
    for _ in range(CALLS // 2000):
        target.order("call", 2000)
        time.sleep(0.04)
    tracer.popen.send_signal(signal.SIGINT)
    wait_until(lambda: not target.order("trapped"), "the probe's removal")
    result = tracer.finish()
    shown, lost = len(events(result.stdout, "call")), summary(result)["lost"]
    assert shown + lost == CALLS and shown and lost
    assert "read too slowly" in result.stderr


@pytest.mark.parametrize("limit", [("-d", "1"), ("--max-rate", "1000")], ids=["duration", "rate"])
def test_a_limit_lifts_the_probes(puppet, attach, limit):
    target = puppet()
    with full_pipe() as writer:
        attach("trace", *limit, "work", "-p", target.pid, stdout=writer)
        wait_until(lambda: target.order("call", 5000) or not target.order("trapped"), "the probe's removal")


@pytest.mark.parametrize("ending", [signal.SIGTERM, signal.SIGHUP])
def test_a_signal_ends_the_run(puppet, attach, ending):
    target = puppet()
    with full_pipe() as writer:
        tracer = attach("trace", "work", "-p", target.pid, stdout=writer)
        target.order("call", 10)
        assert "is not being read" in tracer.finish(1, ending).stderr
    assert not target.order("trapped")


def test_the_service_answers_with_its_stderr_full(start, bpf, puppet):
    target = puppet()
    with full_pipe() as writer:
        server = start(SNAG, "serve", "--socket", "snag.sock", "-p", target.pid, stderr=writer)
        wait_for_listener("snag.sock")
        with Client("snag.sock") as client:
            client.call("AddBreakpoint", probe="work")
            target.process.send("call 1")
            client.event("BreakpointHit")
            client.call("ResumeInvocations")
            assert target.process.read_line() == "0"
        server.finish(None, signal.SIGTERM)


def test_a_command_ends_at_the_time_limit_though_the_reader_has_gone(start, bpf, puppet_program):
    orders = start("yes", "call 1")
    command = ["sh", "-c", 'exec "$0" > /dev/null', puppet_program]
    tracer = start(SNAG, "trace", "-d", "1", "puppet:work", "--", *command, stdin=orders.popen.stdout)
    assert "work(" in tracer.read_line()
    (launched,) = (pid for pid in children_of(tracer.pid) if threads.status(pid, "Name") != "mender")
    tracer.popen.stdout.close()
    wait_until(lambda: has_ended(launched), "the command's end")


@pytest.mark.parametrize("limit, ending", [(["-d", "2"], None), ([], signal.SIGTERM)], ids=["duration", "signal"])
def test_a_download_that_has_stalled(puppet, attach, build, limit, ending):
    target = puppet(build("engine/puppet.c", "-O2", "-g"))
    plugin = build("engine/plugin.c", "-shared", "-fPIC", name="libplugin.so")
    with socket.create_server(("127.0.0.1", 0)) as server:
        environment = {
            **os.environ,
            "DEBUGINFOD_URLS": f"http://127.0.0.1:{server.getsockname()[1]}",
            "DEBUGINFOD_CACHE_PATH": os.path.abspath("cache"),
            "DEBUGINFOD_TIMEOUT": "3600",
        }
        tracer = attach("trace", *limit, "puppet:work", "libplugin:plugin_work", "-p", target.pid, env=environment)
        target.order("open", plugin)
        server.settimeout(TIMEOUT)
        with server.accept()[0]:
            assert "debuginfod is asked no more" in tracer.finish(0, ending).stderr
    assert not target.order("trapped")
