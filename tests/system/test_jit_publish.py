"""libsnag-publish, as installed, judged by gdb and by snag."""

import os
import re
from pathlib import Path

import pytest
from harness import ROOT, events, make, run, snag

LLVM = ["-DWITH_LLVM", "-l:libLLVM-14.so.1"]


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    folder = tmp_path_factory.mktemp("prefix")
    make("install-publish", f"PREFIX={folder}", f"BUILD={folder}/build")
    return folder


@pytest.fixture(params=["alone", "before LLVM", "after LLVM"])
def publisher(request, prefix, build):
    environment = {**os.environ, "PKG_CONFIG_PATH": str(prefix / "lib" / "pkgconfig")}
    ours = run("pkg-config", "--cflags", "--libs", "snag-publish", env=environment).stdout.split()
    flags = {"alone": ours, "before LLVM": ours + LLVM, "after LLVM": LLVM + ours}[request.param]
    return build("jit/publisher.c", "-fPIC", "-Wl,--no-as-needed", *flags, f"-Wl,-rpath,{prefix}/lib")


def test_gdb_names_published_code(publisher):
    result = run("gdb", "-nx", "-batch", "-readnever", "-ex", "run", "-ex", "bt 1", "--args", publisher, "trap")
    assert "in published ()" in result.stdout


def test_snag_sees_each_change_once(publisher, start, attach):
    target = start(publisher)
    assert target.read_line() == "ready"
    watch = attach("jit", "--watch", "--json", "-o", "seen.json", "-p", target.pid)
    target.send()
    assert target.read_line() == "ready"
    watch.interrupt()
    seen = events(Path("seen.json").read_text(), "jit")
    code = [(event["action"], event["name"]) for event in seen if event["kind"] == "code"]
    assert code[:5] == [("present", "published"), ("removed", "published"), ("added", "published"),
                        ("removed", "published"), ("added", "replacement")]
    assert sorted(code[5:]) == [("added", "passing")] * 8000 + [("removed", "passing")] * 8000
    assert [(event["action"], event["size"]) for event in seen if event["kind"] == "bytecode"] == [
        ("present", 8), ("removed", 8)]
    target.finish()


def test_snag_needs_no_symbol_table(prefix, publisher, start, bpf, tmp_path):
    run("strip", "-o", "libsnag-publish.so.1", prefix / "lib" / "libsnag-publish.so.1")
    target = start(publisher, env={"LD_LIBRARY_PATH": str(tmp_path)})
    assert target.read_line() == "ready"
    assert str(tmp_path) in Path(f"/proc/{target.pid}/maps").read_text()
    assert "published" in snag("jit", "-p", target.pid).stdout


def test_the_example_in_the_manual(prefix, bpf):
    Path("runtime.c").write_text(re.search(r"```c\n(.*?)```", (ROOT / "docs/publishing.md").read_text(), re.S)[1])
    library = [f"-I{prefix}/include", f"-L{prefix}/lib", f"-Wl,-rpath,{prefix}/lib", "-lsnag-publish"]
    run("cc", "runtime.c", "-o", "runtime", *library)
    seen = events(snag("jit", "--json", "--", "./runtime").stdout, "jit")
    assert [(event["action"], event["name"]) for event in seen] == [("added", "query_17"), ("removed", "query_17")]
