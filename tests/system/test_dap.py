"""snag dap, driven by Microsoft's test client (tests/dap/scenarios.js), and its framing by hand."""

import json
import re
from pathlib import Path

import pytest
from harness import ROOT, SNAG, TIMEOUT, make, snag, wait_until
from orders import SOURCE, line_of
from service_client import serve


@pytest.fixture(scope="session")
def node_modules():
    make("build/dap/node_modules/.installed")
    return ROOT / "build" / "dap" / "node_modules"


@pytest.fixture
def scenario(start, program, node_modules, monkeypatch):
    monkeypatch.setenv("NODE_PATH", str(node_modules))

    def run_scenario(name, **facts):
        facts.update(snag=SNAG, program=program, source=SOURCE, afterLoop=line_of("after the loop"), timeout=TIMEOUT)
        return start("node", ROOT / "tests" / "dap" / "scenarios.js", name, json.dumps(facts, default=str)).finish()

    return run_scenario


@pytest.mark.parametrize("through_socket", [False, True])
def test_attach_stop_stack_variables_step_disconnect(scenario, start, shop, through_socket):
    if through_socket:
        serve(start, "-p", shop.pid)
    scenario("attach", pid=shop.pid, attach={"socket": "snag.sock"} if through_socket else {"pid": shop.pid})
    shop.send("order 3")
    assert shop.finish().stdout == "total 11\ntotal 110\ntotal 33\n"


def test_launch_steps_output_and_exit(scenario):
    scenario("launch")


def test_stop_on_entry_pause_and_disconnect_ends_a_launched_command(scenario):
    status = Path(f"/proc/{int(scenario('entry').stdout)}/status")

    def has_ended():
        try:
            return "zombie" in status.read_text()
        except OSError:
            return True

    wait_until(has_ended, "the command to end")


def test_neovim_continues_a_second_thread_without_the_first(scenario, shop):
    scenario("neovim", pid=shop.pid)


def test_sets_of_breakpoints(scenario, shop, plugin):
    scenario("breakpoints", pid=shop.pid, plugin=plugin)
    assert shop.finish().stdout == "total 11\ntotal 22\ntotal 33\nloaded\ngave 29\n"


def test_the_editor_hears_of_missed_stops_before_the_end(scenario, start, shop):
    scenario("missed", pid=shop.pid, server=serve(start, "-p", shop.pid).pid)
    assert shop.finish().stdout == "total 11\ntotal 22\n"


def test_a_crash_stops_with_its_variables(scenario, build):
    scenario("crash", incidents=build("culprits/incidents.c", "-g"))


def test_data_breakpoints_and_log_points(scenario, shop):
    scenario("data", pid=shop.pid, inLoop=line_of("in the loop"))
    assert shop.finish().stdout == "total 22\n"


def test_refusals_leave_the_adapter_usable(scenario, shop):
    scenario("refusals", pid=shop.pid)


@pytest.mark.parametrize("index", range(3))
def test_the_configurations_in_the_manual(scenario, start, shop, program, index):
    page = (ROOT / "docs" / "editors.md").read_text()
    manifest, launch = (json.loads(block) for block in re.findall(r"```json\n(.*?)```", page, re.S))
    configuration = launch["configurations"][index]
    assert configuration["type"] == manifest["contributes"]["debuggers"][0]["type"]
    if "socket" in configuration:
        serve(start, "-p", shop.pid)
    own = {"program": program, "args": ["order 1"], "cwd": ".", "user": "root", "pid": shop.pid, "socket": "snag.sock"}
    configuration.update((key, own[key]) for key in own if key in configuration)
    scenario("configuration", pid=shop.pid, configuration=configuration)


def frame(body, header="Content-Length: {}\r\n\r\n"):
    return header.format(len(body)) + body


def test_framing():
    request = json.dumps({"seq": 4, "type": "request", "command": "initialize"})
    headers = ["Content-Length: {}\r\n\r\n", "\r\ncontent-length:{}\nContent-Type: text/json\n\n"]
    result = snag("dap", input=frame("{broken") + "".join(frame(request, header) for header in headers))
    responses = [json.loads(body) for body in re.split(r"Content-Length: \d+\n\n", result.stdout)[1:]]
    assert [(one["seq"], one["request_seq"], one["success"]) for one in responses] == [(1, 4, True), (2, 4, True)]
    assert "not a JSON object" in result.stderr


@pytest.mark.parametrize("text", ["hello\n", "Content-Length: 99999999\r\n\r\n", "A: b\r\n\r\n", "A" * 5000])
def test_broken_framing_ends_the_adapter(text):
    result = snag("dap", input=text, status=1)
    assert result.stdout == "" and len(result.stderr.splitlines()) == 1
