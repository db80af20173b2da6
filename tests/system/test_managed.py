"""Python, Java and JavaScript frames in processes that run with no flags, against call graphs that are known."""

import re
from collections import Counter
from pathlib import Path

import pytest
from harness import events, functions, line_with, run, snag, wait_until
from puppets import children_of
from runtimes import MANAGED, each_java, each_node, each_python, java_command, tool_beside, unknown_java, unknown_node
from servers import http_get
from threads import reads_input

pytestmark = pytest.mark.usefixtures("bpf")

# Who calls whom, by the last part of each name. CPython before 3.11 has no class in a name.
PYTHON_CALLS = {"<module>": "spin", "spin": "__init__ order numbers descend", "__init__": "leaf", "order": "größe",
                "größe": "leaf", "numbers": "leaf", "descend": "descend leaf"}
JAVA_CALLS = {"main": "spin", "spin": "area <init>", "area": "leaf descend", "descend": "descend leaf"}
NODE_CALLS = {"(anonymous)": "spin", "spin": "Shop order numbers descend matches", "Shop": "leaf", "order": "größe",
              "größe": "leaf", "numbers": "leaf", "descend": "descend leaf"}


def samples():
    return [event["stack"] for event in events(snag("report", "--format", "json").stdout, "sample")]


def is_named_and_whole(stack):
    return stack[-1]["function"] != "[truncated]" and not any(
        frame["function"] == "[unknown]" and frame.get("kind") == "jit" for frame in stack)


def frames_in(stack, file):
    """Outermost first."""
    return [frame for frame in reversed(stack) if Path(frame.get("file", "")).name == file]


def short(frame):
    return frame["function"].rsplit(".", 1)[-1]


def profile(start_ready, attach, *command):
    target = start_ready(*command)
    recorder = attach("record", "-p", target.pid)
    target.send()
    target.finish()
    recorder.finish()
    return target


def judge(stacks, file, calls, least_share):
    """Holds the stacks against the call graph. Those without managed frames, such as a compiler's, are left out."""
    stacks = [stack for stack in stacks if any(frame.get("kind") == "jit" for frame in stack)]
    wrong, seen, whole = Counter(), set(), 0
    for stack in filter(is_named_and_whole, stacks):
        names = [short(frame) for frame in frames_in(stack, file)]
        seen.update(names)
        odd = {(caller, callee) for caller, callee in zip(names, names[1:])
               if callee not in calls.get(caller, "").split()}
        # What Maglev has inlined is not shown. Such a stack has no wrong function, but it is not whole.
        skips = {(caller, callee) for caller, callee in odd if file.endswith(".js")
                 and any(callee in calls.get(between, "").split() for between in calls.get(caller, "").split())}
        wrong.update(odd - skips)
        whole += not skips
    assert len(stacks) > 200 and whole >= least_share * len(stacks)
    assert wrong.total() <= len(stacks) / 1000 and {"spin", "descend", "leaf"} <= seen, wrong


def lines_of(stacks, file, function):
    return Counter(frame["line"] for stack in stacks for frame in frames_in(stack, file) if short(frame) == function)


@each_python
def test_python_call_graph(start_ready, attach, python):
    profile(start_ready, attach, python, MANAGED / "graph.py", "spin", 1.5)
    stacks = samples()
    judge(stacks, "graph.py", PYTHON_CALLS, 0.99)
    assert lines_of(stacks, "graph.py", "leaf").most_common(1)[0][0] == line_with("total += i", "managed/graph.py")
    # Debian's debug file tells what was inlined into the evaluator. None of that may be a Python frame's caller.
    callers = [(inner, outer) for stack in stacks for inner, outer in zip(stack, stack[1:]) if "language" in inner]
    assert not any(outer.get("inlined") for _, outer in callers)
    mixed = next(stack for stack in stacks if "größe" in functions({"stack": stack}))
    names = [frame["function"] if "language" in frame else "native" for frame in mixed]
    assert names[names.index("größe") + 1] == "native"


@each_python
def test_python_code_that_reuses_an_address_has_its_own_name(start_ready, attach, python):
    profile(start_ready, attach, python, MANAGED / "graph.py", "churn", 1)
    made = [frame for stack in samples() for frame in stack if frame["function"].startswith("made_")]
    assert len({frame["function"] for frame in made}) > 25
    assert all((frame["file"], frame["line"]) == (f"file_{frame['function'][5:]}", int(frame["function"][5:]) + 1)
               for frame in made)


@each_python
def test_python_parked_threads_equal_their_tracebacks(start, python):
    target = start(python, MANAGED / "graph.py", "park")
    theirs = {int(tid): frames for tid, *frames in (target.read_line().split() for _ in range(3))}
    assert target.read_line() == "ready"
    ours = {event["tid"]: [f"{short(frame)}:{frame['line']}"
                           for frame in reversed(event["stack"]) if "language" in frame]
            for event in events(snag("stack", "--json", "-p", target.pid).stdout, "stack")}
    assert {tid: ours[tid] for tid in theirs} == theirs


@each_python
def test_python_frames_while_an_exception_is_thrown_into_a_generator(python):
    Path("throw.py").write_text("""import os, traceback
def inner():
    try: yield
    except ValueError: yield os.getppid(), print(*(frame.name for frame in traceback.extract_stack()))
def outer(): yield from inner()
def caller(it): next(it), it.throw(ValueError)
caller(outer())""")
    theirs = snag("trace", "--json", "-o", "out", "--stack", "syscall:getppid", "--", python, "throw.py").stdout.split()
    [call] = events(Path("out").read_text(), "call")
    assert [short(frame) for frame in frames_in(call["stack"], "throw.py")] == theirs and "outer" in theirs
    # However many callers the version has lost, `inner` runs in the innermost evaluator.
    names = [short(frame) for frame in call["stack"]]
    assert names.index("inner") + 1 == names.index("_PyEval_EvalFrameDefault") < names.index("outer")
    # `outer` only passes the exception on, so it has no evaluator, and comes just before its caller.
    assert names[names.index("outer") + 1] == ("caller" if "caller" in theirs else "[unknown]")


def test_text_leaves_out_the_interpreter_between_python_frames():
    script = "import os\ndef inner(_): os.getppid()\nlist(map(inner, [1]))"
    command = ["--", "/usr/bin/python3", "-S", "-c", script]
    for options, is_folded in ([], True), (["--all-frames"], False):
        text = snag("trace", "--stack", *options, "syscall:getppid", *command).stdout
        assert bool(re.search(r" inner at .*\n.* <module> at ", text)) == is_folded and " inner at " in text


def test_the_python_line_that_connects_in_trace_and_in_the_debugger():
    Path("client.py").write_text(
        "import socket\n\ndef dial():\n    socket.socket(socket.AF_UNIX).connect_ex('x')\n\ndial()\n")
    command = ["--", "/usr/bin/python3", "-S", "client.py"]
    [call] = events(snag("trace", "--json", "--stack", "libc:connect", *command).stdout, "call")
    result = snag("debug", "--batch", "--json", "-b", "libc:connect", "-x", "continue", "-x", "bt full", *command)
    for event in call, events(result.stdout, "stop")[0]:
        assert [(frame["function"], frame["line"], frame["language"]) for frame in event["stack"]
                if "language" in frame] == [("dial", 4, "python"), ("<module>", 6, "python")]
    assert any(value["name"] == "argc" and value["value"] == 3 for value in events(result.stdout, "value"))


def test_gunicorns_workers(start, attach):
    Path("site_.py").write_text("import flask\napp = flask.Flask('site')\n\n@app.route('/')\ndef index():\n"
                                "    page = '{% for i in range(99) %}{{ i }}{% endfor %}'\n"
                                "    return flask.render_template_string(page)\n")
    server = start("/usr/bin/python3", "-m", "gunicorn", "-w", 2, "-b", "unix:web.sock", "site_:app")
    wait_until(lambda: len(children_of(server.pid)) == 2, "the workers")
    recorder = attach("record", "-f", "-p", server.pid)
    for _ in range(400):
        assert b" 200 " in http_get("/")
    recorder.interrupt()
    stacks = samples()
    good = [stack for stack in stacks if is_named_and_whole(stack) and any("language" in frame for frame in stack)]
    assert len(good) >= 0.97 * len(stacks) and sum(bool(frames_in(stack, "site_.py")) for stack in good) > 100


@each_java
def test_java_call_graph(start_ready, attach, java):
    profile(start_ready, attach, *java_command(java, MANAGED / "Graph.java"), "spin", 2)
    stacks = samples()
    judge(stacks, "Graph.java", JAVA_CALLS, 0.99)
    assert lines_of(stacks, "Graph.java", "leaf").most_common(1)[0][0] == line_with("total * 31", "managed/Graph.java")
    assert any(frame.get("inlined") for stack in stacks for frame in frames_in(stack, "Graph.java"))


@each_java
def test_java_parked_threads_equal_jcmds(start_ready, java):
    target = start_ready(*java_command(java, MANAGED / "Graph.java"), "park")
    theirs = {}
    for block in run(tool_beside(java, "jcmd"), target.pid, "Thread.print").stdout.split("\n\n"):
        frames = re.findall(r"\tat (\S+)\(.*?(?::(\d+))?\)", block)
        if frames:
            theirs[int(re.search(r"nid=(\w+)", block)[1], 0)] = [(name, int(line or 0)) for name, line in frames]
    # Java leaves the frames of lambdas' classes out, or gives them an address.
    ours = {event["tid"]: [(frame["function"], frame.get("line", 0)) for frame in event["stack"] if "language" in frame]
            for event in events(snag("stack", "--json", "-p", target.pid).stdout, "stack")}

    def visible(frames):
        return [frame for frame in frames if "$$Lambda" not in frame[0]]

    assert len(theirs) >= 4 and {tid: visible(ours[tid]) for tid in theirs} == {
        tid: visible(frames) for tid, frames in theirs.items()}


@each_node
def test_node_call_graph(start_ready, attach, node):
    profile(start_ready, attach, node, MANAGED / "graph.js", "spin", 2)
    judge(samples(), "graph.js", NODE_CALLS, 0.97)


@each_node
def test_node_parked_equals_its_own_trace(start, node):
    target = start(node, MANAGED / "graph.js", "park")
    theirs = [(name, int(line)) for name, line in re.findall(r"at (\w+) \(.*?:(\d+):", target.read_line())]
    assert target.read_line() == "ready"
    wait_until(lambda: reads_input(target.pid), "the read")
    [stack] = events(snag("stack", "--json", "-t", target.pid).stdout, "stack")
    assert [(short(frame), frame["line"]) for frame in frames_in(stack["stack"], "graph.js")][:0:-1] == theirs
    # The native frames beyond them still have their own registers.
    result = snag("debug", "--batch", "--json", "-x", f"suspend {target.pid}", "-x", f"frame {len(stack['stack']) - 2}",
                  "-x", "print/x $pc", "-p", target.pid)
    assert events(result.stdout, "value")[0]["value"] == stack["stack"][-2]["address"]


@pytest.mark.parametrize("runtime", ["jvm", "v8"])
def test_an_unknown_version_gets_one_line_and_native_stacks(runtime):
    command = ([*unknown_java(), *java_command("java", MANAGED / "Graph.java")[1:]] if runtime == "jvm" else
               [*unknown_node(), MANAGED / "graph.js"])
    # A JVM's version is read from its memory, so it must still run when a busy snag comes to its samples.
    errors = snag("record", "--", *command, "spin", 2).stderr
    assert errors.count("native frames") == 1
    assert not any("language" in frame for stack in samples() for frame in stack)
