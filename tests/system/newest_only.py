"""These need the kernel abilities `emulation` and `late_holds`, so only `make test-vm-newest` runs them."""

import os
import shutil
from collections import Counter

import pytest
import test_harm
from harness import SNAG, events, is_supported, run
from test_harm import program  # noqa: F401

SCRIPT = 'declare -A a; for i in 1 2 3; do a[$i]=${PWD//?/$i}; done; f() { echo "${a[@]:1}" $((7 ** $1)); }; f 3'


def test_emulation_changes_no_return_of_bash():
    assert is_supported("emulation")
    shutil.copy("/bin/bash", "bash")

    def returns(**setting):
        command = ["env", "-i", "./bash", "-c", SCRIPT]
        result = run("setarch", "-R", SNAG, "trace", "-r", "--json", "-o", "out", "./bash:*", "--", *command,
                     env={**os.environ, **setting})
        assert result.stdout == run(*command).stdout and " 0 lost" in result.stderr
        return Counter((end["function"], end["how"]) for end in events(open("out").read(), "return"))

    emulated = returns()
    assert emulated == returns(SNAG_NO_EMULATION="1") and len(emulated) > 200


@pytest.mark.parametrize("program", ["blocked_calls"], indirect=True)
def test_a_watch_that_stops_wakes_no_blocked_thread(start, program):  # noqa: F811
    assert is_supported("late_holds")
    test_harm.test_attached(start, program, "logging_watch")
