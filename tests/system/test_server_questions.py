"""The questions of docs/recipes.md on Debian's PostgreSQL and redis, held against the servers' own counts."""

import re
import shutil
import signal
import tempfile
from pathlib import Path

import pytest
from harness import events, run, wait_until
from jit_runtimes import POSTGRES_PROGRAMS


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
    server = start("redis-server", "--port", 0, "--unixsocket", "redis.sock", "--save", "")
    wait_until(Path("redis.sock").exists, "redis")
    tracer = attach("trace", "--json", "--hist", "*Command", "-p", server.pid)
    run("redis-benchmark", "-s", "redis.sock", "-q", "-n", 700, "-t", "set,get,incr,lpush")
    rows = {row["function"]: row["count"] for row in events(tracer.interrupt().stdout, "histogram")}
    told = dict(re.findall(r"cmdstat_(\w+):calls=(\d+)", run("redis-cli", "-s", "redis.sock", "info", "all").stdout))
    assert len(told) == 4 and {name: str(rows[f"{name}Command"]) for name in told} == told
