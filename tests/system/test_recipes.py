"""Runs what the manual tells its readers to run."""

import os
import re
from pathlib import Path

import pytest
from harness import ROOT, SNAG, run
from puppets import OWN_PID_NAMESPACE

RECIPES = re.findall(r"^## (.*)\n(?:(?!## ).*\n)*?```sh\n((?:.*\n)*?)```", (ROOT / "docs/recipes.md").read_text(), re.M)


@pytest.fixture(scope="module")
def demo(bpf, tmp_path_factory):
    folder = tmp_path_factory.mktemp("demo")
    return folder, run("sh", "-c", '"$@" 2>&1', "sh", ROOT / "docs/demo/run", SNAG, folder).stdout


def test_the_demo(demo):
    folder, output = demo
    assert "1000  push_context" in output and ' {id = 421, item = "rope", quantity = 400})' in output
    assert re.search(r"#0  price .*\n#1  checkout .*\n#2  main ", output)
    assert "mix" in (folder / "flame.svg").read_text()


def test_the_readme_shows_what_the_demo_prints(demo):
    def steady_lines(text):
        changing = r" +[\d.]+ \w+\[\d+\] +|<[\d.]+ \w+>|-p \d+|#\d+ +|:\d+|[\w/.-]+(?=/logo.png)"
        return [line for line in re.sub(changing, "", text).splitlines() if line.strip() != "..."]

    shown = steady_lines(re.search(r"```\n(\$ snag .*?)```", (ROOT / "README.md").read_text(), re.S)[1])
    assert len(shown) > 5 and [line for line in shown if line not in steady_lines(demo[1])] == []


def test_every_link_leads_somewhere():
    for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")]:
        for path, anchor in re.findall(r"\]\((?!https:)([\w./-]*)(?:#([\w-]+))?\)", page.read_text()):
            text = (page.parent / path if path else page).read_text(errors="replace")
            headings = [re.sub(r"[^\w -]", "", line).lower() for line in re.findall(r"^#+ (.*)", text, re.M)]
            assert not anchor or anchor in [heading.replace(" ", "-") for heading in headings], (page, anchor)


@pytest.mark.parametrize("commands", [commands for _, commands in RECIPES], ids=[title for title, _ in RECIPES])
def test_a_recipe(demo, go_alone, commands):
    # With -a the kernel tells of threads in every namespace, and other tests start enough of them to fill the ring.
    if "-a" in commands.split():
        go_alone()
    folder, _ = demo
    environment = {**os.environ, "PATH": f"{Path(SNAG).parent}:{os.environ['PATH']}"}
    result = run(
        *OWN_PID_NAMESPACE,
        "bash",
        "-e",
        "-o",
        "pipefail",
        "-c",
        commands.replace(" && ", "\n"),
        cwd=folder,
        env=environment,
    )
    assert "warning" not in result.stderr
    for written in re.findall(r"-o (\S+\.(?:svg|data|json))", commands):
        assert (folder / written).stat().st_size > 0
