"""Taking turns, and printing the results as a Markdown table."""

import statistics
import time

from harness import run


class Table:
    def __init__(self, rounds):
        self.rounds = rounds
        print("| work | snag | peer | ratio |\n|---|---|---|---|", flush=True)

    def take_turns(self, **contestants):
        """Runs each in turn, round after round, so that a drift of the machine falls on all alike."""
        results = {name: [] for name in contestants}
        for _ in range(self.rounds):
            for name, contestant in contestants.items():
                results[name].append(contestant())
        return results

    @staticmethod
    def line(*cells):
        print("| " + " | ".join(cells) + " |", flush=True)

    def figure(self, work, text):
        self.line(work, text, "", "")

    def compare(self, work, unit, ours, peer, theirs):
        ratio = statistics.median(ours) / statistics.median(theirs)
        self.line(work, spread(ours, unit), f"{peer}: {spread(theirs, unit)}", f"{ratio:.3g}")


def spread(values, unit):
    return f"{statistics.median(values):.3g} {unit} ±{(max(values) - min(values)) / 2 / statistics.median(values):.0%}"


def seconds(*command, **options):
    start = time.monotonic()
    run(*command, **options)
    return time.monotonic() - start
