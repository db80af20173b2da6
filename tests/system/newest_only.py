"""These need a kernel on which BPF can do a probed instruction itself, so only `make test-vm-newest` runs them."""

import os
import shutil
from collections import Counter

from harness import SNAG, events, is_supported, run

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
