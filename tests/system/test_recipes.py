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
    return folder, run(ROOT / "docs/demo/run", SNAG, folder).stdout


def test_the_demo(demo):
    folder, output = demo
    assert "1000  push_context" in output and 'checkout(order={id = 421, item = "rope", quantity = 400})' in output
    assert re.search(r"#0  price .*\n#1  checkout .*\n#2  main ", output)
    assert "mix" in (folder / "flame.svg").read_text()


@pytest.mark.parametrize("commands", [commands for _, commands in RECIPES], ids=[title for title, _ in RECIPES])
def test_a_recipe(demo, commands):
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
