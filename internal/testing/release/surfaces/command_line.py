"""The command's subcommands and flags, as --help lists them."""

import re
from collections.abc import Iterator

from checkout import Checkout

SUBCOMMAND = re.compile(r"^  ([a-z][\w-]*)  +[A-Z]", re.MULTILINE)
FLAG = re.compile(r"^  (?:(-\w), |    )(--[\w-]+)( \S+)?  .*?(?:\(default ([^ ]+)\))?$", re.MULTILINE)


def flags(checkout: Checkout, *words: str) -> Iterator[str]:
    name = " ".join(["gpupolicy", *words])
    usage = checkout.output(checkout.command, *words, "--help").rpartition("Usage:\n")[2]
    yield name
    for short, flag, value, default in FLAG.findall(usage):
        yield f"{name} {flag}{' VALUE' if value else ''}"
        if short:
            yield f"{name} {flag} is also {short}"
        if default:
            yield f"{name} {flag} has the default {default}"
    for subcommand in SUBCOMMAND.findall(usage):
        yield from flags(checkout, *words, subcommand)
