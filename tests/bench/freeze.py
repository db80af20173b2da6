"""How long a busy node is frozen while each tool takes its stacks: the longest gap that node sees in its own clock.

    /usr/bin/python3 tests/bench/freeze.py [ROUNDS]
"""

import re
import statistics
import subprocess
import sys
from pathlib import Path

SNAG = Path(__file__).resolve().parents[2] / "build" / "snag"
SPINNER = """
let longest = 0, last = performance.now();
process.stdin.on('data', () => { console.log(longest); longest = 0; }).on('end', process.exit);
(function spin() {
    const now = performance.now();
    longest = Math.max(longest, now - last);
    last = now;
    setImmediate(spin);
})();
"""
TOOLS = {
    "nothing": ["sh", "-c", "sleep 0.3"],
    "snag": [SNAG, "stack", "-p"],
    "eu-stack": ["eu-stack", "-p"],
    "gdb": ["gdb", "-nx", "--batch", "-ex", "thread apply all bt", "-p"],
}


def longest_gap_ms(node):
    print(file=node.stdin, flush=True)
    return float(node.stdout.readline())


def main():
    rounds = int(sys.argv[1]) if len(sys.argv) > 1 else 5
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(["node", "-e", SPINNER], **pipes) as node:
        for name, command in TOOLS.items():
            gaps, own = [], []
            for _ in range(rounds):
                longest_gap_ms(node)
                result = subprocess.run([*command, str(node.pid)], capture_output=True, text=True, timeout=120)
                gaps.append(longest_gap_ms(node))
                own += re.findall(r"frozen for more than (.*)", result.stderr)
            print(f"{name:9} median {statistics.median(gaps):8.2f} ms, worst {max(gaps):8.2f} ms", *own, sep="; ")


if __name__ == "__main__":
    main()
