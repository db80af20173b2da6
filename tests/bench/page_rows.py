"""How soon the HTML page of a large profile can be read."""

import random
import time
from pathlib import Path

from browser import open_browser
from harness import SNAG, wait_until
from recordings import PID, Sample, write_recording
from table import seconds, spread

SAMPLES, STACKS, FUNCTIONS, THREADS = 1_000_000, 100_000, 20_000, 32
AFTER_NEXT_PAINT = "requestAnimationFrame(() => setTimeout(arguments[0]))"


def large_profile():
    """Each stack leaves an earlier one near its tip, and goes on for a few frames of its own."""
    chance = random.Random(1)
    stacks = [tuple(f"start_{number}" for number in range(10))]
    while len(stacks) < STACKS:
        own = (f"service::handler_{chance.randrange(FUNCTIONS)}::run" for _ in range(chance.randint(2, 8)))
        stacks.append((*chance.choice(stacks)[: -chance.randint(1, 3)], *own))
    return [
        Sample(chance.choice(stacks), 1, 4000 * number, PID + chance.randrange(THREADS)) for number in range(SAMPLES)
    ]


def opening(path):
    """From asking a new browser for the file until it has painted the profile."""
    with open_browser() as browser:
        start = time.monotonic()
        browser.get(path.as_uri())
        shown = "return document.getElementById('amount').textContent"
        wait_until(lambda: browser.execute_script(shown) == f"{SAMPLES} samples", "the page")
        browser.execute_async_script(AFTER_NEXT_PAINT)
        return time.monotonic() - start


def page(table):
    write_recording(large_profile(), path="large.data")
    path = Path("large.html").resolve()
    results = table.take_turns(
        writing=lambda: seconds(SNAG, "report", "large.data", "-o", path), opening=lambda: opening(path)
    )
    size = f"{path.stat().st_size / 1e6:.1f} MB"
    table.figure(f"writing the page of a million samples, {size}", spread(results["writing"], "s"))
    table.figure("opening that page in Chromium", spread(results["opening"], "s"))
