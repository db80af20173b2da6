"""The CPythons, JVMs and nodes to test: Debian's, or those that SNAG_PYTHON, SNAG_JAVA and SNAG_NODE name."""

import os
import shutil
from pathlib import Path

import pytest
from harness import FIXTURES, run

MANAGED = FIXTURES / "managed"


def each(name, default):
    programs = os.environ.get(f"SNAG_{name.upper()}", default).split()
    return pytest.mark.parametrize(name, programs, ids=lambda program: program.split("/")[-3:][0])


each_python, each_java, each_node = each("python", "/usr/bin/python3"), each("java", "java"), each("node", "node")


def tool_beside(java, name):
    return Path(shutil.which(java)).resolve().with_name(name) if java == "java" else Path(java).with_name(name)


def java_command(java, source, *options):
    run(tool_beside(java, "javac"), "-d", ".", source)
    return [java, *options, "-cp", ".", Path(source).stem]


def renamed(original, copy, old, new):
    """A copy of a runtime in which snag does not find what it needs, as in a version from the future."""
    contents = Path(original).read_bytes()
    assert old in contents and len(old) == len(new)
    Path(copy).parent.mkdir(exist_ok=True)
    Path(copy).write_bytes(contents.replace(old, new))
    Path(copy).chmod(0o755)
    return Path(copy).resolve()


def unknown_java():
    """A JVM whose version snag cannot read, so that only its perf map names its code."""
    home = Path(shutil.which("java")).resolve().parents[1]
    library = renamed(home / "lib/server/libjvm.so", "vm/libjvm.so", b"_vm_major_version\0", b"_vm_major_edition\0")
    return ["env", f"JAVA_HOME={home}", "java", f"-XXaltjvm={library.parent}", "-Dsun.java.launcher.is_altjvm=true"]


def unknown_node():
    """A node whose V8 snag cannot read. Debian's node has V8 in a library, and then that is the file to change."""
    node = Path(shutil.which("node")).resolve()
    libraries = [line.split()[2] for line in run("ldd", node).stdout.splitlines() if "libnode" in line]
    original = Path(libraries[0]) if libraries else node
    copy = renamed(original, f"unknown/{original.name}", b"v8dbg_class_", b"v8dbg_klass_")
    return ["env", f"LD_LIBRARY_PATH={copy.parent}", node if libraries else copy]
