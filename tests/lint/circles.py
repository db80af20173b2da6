"""Fails if three or more object files call each other in a circle. A recursive pair is allowed.

    circles.py OBJECT...
"""

import subprocess
import sys


def calls_between(objects):
    """For each object, the others whose symbols it uses, with one such symbol."""
    listing = subprocess.run(["nm", "-A", "-g", "-P", *objects], capture_output=True, text=True, check=True).stdout
    symbols = [(path.rstrip(":"), name, kind) for path, name, kind, *_ in map(str.split, listing.splitlines())]
    homes = {name: path for path, name, kind in symbols if kind != "U"}
    calls = {path: {} for path in objects}
    for path, name, kind in symbols:
        if kind == "U" and name in homes:
            calls[path].setdefault(homes[name], name)
    return calls


def reached_from(start, calls):
    reached, frontier = set(), [start]
    while frontier:
        news = calls[frontier.pop()].keys() - reached
        reached |= news
        frontier += news
    return reached


def circles(calls):
    reach = {path: reached_from(path, calls) for path in calls}
    groups = {frozenset(other for other in reach[path] if path in reach[other]) for path in calls}
    return sorted(sorted(group) for group in groups if len(group) > 2)


def main():
    calls = calls_between(sys.argv[1:])
    found = circles(calls)
    for group in found:
        print(f"{len(group)} files call each other in a circle:")
        for path in group:
            print(f"  {path} uses", ", ".join(name for other, name in calls[path].items() if other in group))
    sys.exit(bool(found))


if __name__ == "__main__":
    main()
