"""The questions of docs/recipes.md on real servers: each as it is written, and two against the servers' own counts."""

import re
import shlex
import shutil
import signal
import tempfile
from pathlib import Path

import pytest
from harness import FIXTURES, ROOT, events, run
from jit_runtimes import POSTGRES_PROGRAMS
from servers import http_get, start_nginx, start_redis, wait_for_listener

ON_SERVERS = (ROOT / "docs/recipes.md").read_text().split("## With the demo")[0].replace("\\\n", "")


def commands_of(section):
    written = re.findall(r"^(?:\$|   ) snag (.*)", section, re.M)
    return written + [f"trace {cell} -p 1234" for cell in re.findall(r"^\| `u.* \| `(.*)` \|", section, re.M)]


QUESTIONS = {section.split("\n")[0]: commands_of(section) for section in ON_SERVERS.split("\n## ")[1:]}


@pytest.fixture
def postgres(start):
    """A copy of the server, since -f puts traps into every process that maps it. It listens only in its folder."""
    with tempfile.TemporaryDirectory(prefix="snag-postgres-") as folder:
        shutil.chown(folder, "nobody")
        programs = Path(folder + str(POSTGRES_PROGRAMS))
        programs.mkdir(parents=True)
        shutil.copy(POSTGRES_PROGRAMS / "postgres", programs)
        as_nobody = {"user": "nobody", "cwd": folder}
        run(POSTGRES_PROGRAMS / "initdb", "--no-sync", "-U", "snag", "-A", "trust", "data", **as_nobody)
        (programs.parent / "lib").symlink_to(POSTGRES_PROGRAMS.parent / "lib")
        Path(folder, "usr/share").symlink_to("/usr/share")
        server = start(programs / "postgres", "-D", "data", "-k", folder, "-F", "-c", "listen_addresses=", **as_nobody)
        server.wait_for_error_text("ready to accept connections")
        yield server.pid, ["-h", folder, "-U", "snag", "postgres"]
        server.finish(None, signal.SIGQUIT)


def asking():
    """Waits for the web server, and gives a function that asks it for a file that it lacks."""

    def ask():
        assert b" 404 " in http_get("/logo.png")

    wait_for_listener("web.sock")
    return ask


@pytest.fixture
def serve(request, start, start_ready, build):
    """serve(QUESTION) starts the server that it is about, and gives its pid and a function that keeps it busy."""

    def begin(question):
        if "PostgreSQL" in question:
            pid, connection = request.getfixturevalue("postgres")
            return pid, lambda: run(POSTGRES_PROGRAMS / "psql", "-c", "select pg_sleep(0.02)", *connection)
        if "redis" in question:
            return start_redis(start).pid, lambda: run("redis-cli", "-s", "redis.sock", "get", "key")
        if "nginx" in question:
            return start_nginx(start).pid, asking()
        if "Go" in question:
            return start(build("questions/web.go")).pid, asking()
        if "Python" in question:
            return start("/usr/bin/python3", FIXTURES / "questions/web.py").pid, asking()
        worker = start_ready(build("questions/worker.c", "-g", "-fno-builtin"))
        return worker.pid, lambda: (worker.send(), worker.read_line())

    return begin


@pytest.mark.parametrize("question", QUESTIONS)
def test_a_recipe_as_it_is_written(serve, attach, question):
    pid, work = serve(question)
    assert QUESTIONS[question]
    for command in QUESTIONS[question]:
        with open("out", "w") as output:
            observer = attach(*(pid if word == "1234" else word for word in shlex.split(command)), stdout=output)
        for _ in range(3 if command.startswith("trace") else 200):
            work()
        assert re.search(r"snag: [1-9]\d* (event|sample)s?, 0 lost", observer.interrupt().stderr), command


def test_postgres_latency_by_query(postgres, attach):
    pid, connection = postgres
    queries = {"quick": "select 1;", "slow": "select pg_sleep(0.002);"}
    for name, text in queries.items():
        Path(name).write_text(text)
    tracer = attach("trace", "--json", "--hist", "usdt:postgresql:query__start",
                    "--until", "usdt:postgresql:query__done",
                    "--by", "(char*)arg0", "-f", "-p", pid)
    report = run(POSTGRES_PROGRAMS / "pgbench", "-n", "-c", 4, "-t", 250, "-f", "quick@9", "-f", "slow",
                 *connection).stdout
    told = {queries[name]: int(count) for name, count in re.findall(r"script \d: (\w+)\n.*\n - (\d+) trans", report)}
    rows = {row["key"][0]: row for row in events(tracer.interrupt().stdout, "histogram")}
    assert {text: row["count"] for text, row in rows.items()} == told and sum(told.values()) == 1000
    assert rows[queries["quick"]]["p50_ns"] < 2_000_000 <= rows[queries["slow"]]["min"]


def test_redis_latency_by_command(start, attach):
    server = start_redis(start)
    tracer = attach("trace", "--json", "--hist", "*Command", "-p", server.pid)
    run("redis-benchmark", "-s", "redis.sock", "-q", "-n", 700, "-t", "set,get,incr,lpush")
    rows = {row["function"]: row["count"] for row in events(tracer.interrupt().stdout, "histogram")}
    told = dict(re.findall(r"cmdstat_(\w+):calls=(\d+)", run("redis-cli", "-s", "redis.sock", "info", "all").stdout))
    assert len(told) == 4 and {name: str(rows[f"{name}Command"]) for name in told} == told
