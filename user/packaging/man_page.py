"""Usage: man_page.py SNAG PREFIX < TEMPLATE. Fills in the man page from --help, so that the two cannot differ."""

import re
import subprocess
import sys

COMMAND = re.compile(r"^  snag (\w+) ", re.MULTILINE)
OPTION = re.compile(r" +((?:-\w, )?--[\w-]+) ?(\S*) +(.*)")


def output_of(*command: str) -> str:
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, encoding="utf-8").stdout


def roff(text: str) -> str:
    """Text as it is, with the ASCII hyphens and quotes that a shell needs when it is pasted."""
    for plain, escaped in (("\\", r"\e"), ("-", r"\-"), ("'", r"\(aq"), ("`", r"\(ga")):
        text = text.replace(plain, escaped)
    return r"\&" + text


def option_entry(line: str) -> str:
    match = OPTION.fullmatch(line)
    if not match:
        raise ValueError(f"not an option: {line!r}")
    names, argument, description = map(roff, match.groups())
    return f".TP\n\\fB{names}\\fR \\fI{argument}\\fR\n{description}"


def paragraph(text: str) -> str:
    """Indented lines are examples or tables, which keep their layout. The rest is filled."""
    lines = (f".EX\n{roff(line)}\n.EE" if line.startswith(" ") else roff(line) for line in text.splitlines())
    return ".PP\n" + "\n".join(lines).replace("\n.EE\n.EX\n", "\n")


def synopsis(help_text: str) -> str:
    _, program, name, arguments = help_text.splitlines()[0].split(" ", 3)
    return f".B {program} {name}\n{roff(arguments.strip())}"


def section(name: str, help_text: str) -> str:
    _, summary, options, *details = help_text.strip().split("\n\n")
    entries = map(option_entry, options.splitlines()[1:])
    return "\n".join([f".SS snag {name}", roff(summary), *entries, *map(paragraph, details)])


def main(snag: str, prefix: str) -> None:
    helps = {name: output_of(snag, name, "--help") for name in COMMAND.findall(output_of(snag, "--help"))}
    values = {
        "VERSION": output_of(snag, "--version").split()[1],
        "PREFIX": roff(prefix),
        "SYNOPSIS": "\n.br\n".join(map(synopsis, helps.values())),
        "COMMANDS": "\n".join(section(name, text) for name, text in helps.items()),
    }
    sys.stdout.write(re.sub(r"@([A-Z]+)@", lambda match: values[match[1]], sys.stdin.read()))


if __name__ == "__main__":
    main(*sys.argv[1:])
