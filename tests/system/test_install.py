"""make install and make deb, judged by man, bash, zsh and dpkg."""

import os
import pty
import re
import select
from pathlib import Path

import pytest
from harness import ROOT, SNAG, TIMEOUT, make, run, snag


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    folder = tmp_path_factory.mktemp("installed")
    make("install", f"DESTDIR={folder}", "PREFIX=/opt/x")
    return folder / "opt/x"


def commands():
    return re.findall(r"^  snag (\w+)", snag("--help").stdout, re.MULTILINE)


def options(command):
    return re.findall(r"^ {2}(?:-., | {4})(--[\w-]+)", snag(command, "--help").stdout, re.MULTILINE)


def test_each_command_has_examples_with_its_own_options():
    for command in commands():
        text, examples = snag(command, "--help").stdout.split("\nexamples")
        own = re.findall(rf"snag {command}\b(.*?)(?: -- | \| |$)", examples, re.MULTILINE)
        assert own, command
        assert set(re.findall(r" (--?[a-zA-Z][\w-]*)", " ".join(own))) <= set(re.findall(r"--?[\w-]+", text)), command


def test_the_man_page_has_every_command_and_option(prefix):
    page = run("man", "--warnings", "-l", prefix / "share/man/man1/snag.1", env={**os.environ, "MANWIDTH": "160"})
    assert page.stderr == ""
    assert "/opt/x/share/snag/schemas" in page.stdout
    sections = dict(re.findall(r"^   snag (\w+)\n((?:(?: {7}.*)?\n)*)", page.stdout, re.MULTILINE))
    assert list(sections) == commands() and "ps" in sections
    for command, text in sections.items():
        assert [option for option in options(command) if option not in text] == []


def test_bash_completes(prefix):
    def complete(*words):
        script = """. "$0"; COMP_WORDS=("$@"); COMP_CWORD=$(($# - 1))
            _snag "$1" "${@: -1}" "${@: -2:1}"; echo "${COMPREPLY[@]}" """
        return run("bash", "-c", script, prefix / "share/bash-completion/completions/snag", SNAG, *words).stdout.split()

    assert complete("") == ["--help", "--version", *commands()]
    assert complete("ps", "--j") == ["--json"]
    assert str(os.getpid()) in complete("ps", "-p", str(os.getpid()))
    for command in commands():
        assert complete(command, "-") == ["--help", *options(command)]


def test_zsh_completes(prefix, start):
    Path(".zshrc").write_text(f"fpath=({prefix}/share/zsh/site-functions $fpath); autoload compinit; compinit -u\n")
    controller, terminal = pty.openpty()
    environment = {"PATH": f"{prefix}/bin:/usr/bin:/bin", "ZDOTDIR": ".", "TERM": "vt100"}
    start("zsh", "-di", stdin=terminal, stdout=terminal, stderr=terminal, env=environment)

    def completed(typed):
        os.write(controller, f"{typed}\t\x01echo '<'0'>' \x05%\n".encode())
        screen = ""
        while not (match := re.search(r"<0> (.*?) ?%", screen)):
            assert select.select([controller], [], [], TIMEOUT)[0], screen
            screen += os.read(controller, 4096).decode()
        return match[1]

    assert completed("snag p") == "snag ps"
    for command in commands():
        assert completed(f"snag {command} --hel") == f"snag {command} --help"
    assert completed("snag ps --js") == "snag ps --json"
    os.close(controller)
    os.close(terminal)


def test_uninstall_leaves_no_file(tmp_path):
    make("install", f"PREFIX={tmp_path}")
    assert (tmp_path / "share/snag/schemas/service.fbs").exists()
    verified = run("systemd-analyze", "verify", "--man=no", tmp_path / "lib/systemd/system/snag-push.service")
    assert "snag-push" not in verified.stdout + verified.stderr
    make("uninstall", f"PREFIX={tmp_path}")
    assert [path for path in tmp_path.rglob("*") if not path.is_dir()] == []


def test_the_package_holds_a_working_program(tmp_path):
    make("deb")
    version = snag("--version").stdout
    [package] = (ROOT / "build").glob(f"snag_{version.split()[1]}_*.deb")
    depends = run("dpkg-deb", "--field", package, "Depends").stdout
    assert all(name in depends for name in ("libdw1", "libncursesw6", "libcurl4")) and "-dev" not in depends
    run("dpkg-deb", "--extract", package, tmp_path)
    assert run(tmp_path / "usr/bin/snag", "--version").stdout == version
    for name in ("share/man/man1/snag.1.gz", "share/zsh/vendor-completions/_snag", "lib/libsnag-publish.so.1"):
        assert (tmp_path / "usr" / name).exists()
    assert "\nExecStart=/usr/bin/snag " in (tmp_path / "usr/lib/systemd/system/snag-push.service").read_text()
