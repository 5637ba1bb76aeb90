"""Nothing in the manual is passed over without a reason, and what is passed over names things that exist."""

import re
import shlex
import subprocess
import sys

import pytest

import elsewhere
import manual_text
from manual_text import PAGES, ROOT, Block

LEFT_OUT = sorted({text for page in PAGES for text in manual_text.commands(page) if elsewhere.has_command(text)})


def left_out(pattern: str) -> list[str]:
    return [command for command in LEFT_OUT if re.match(pattern, command)]


def test_every_reason_still_has_its_command() -> None:
    assert [pattern for pattern in elsewhere.COMMANDS if not left_out(f"(?:{pattern})$")] == []


def test_every_block_of_code_has_a_test() -> None:
    claimed = {manual_text.block(page, part) for page, part in elsewhere.BLOCKS}
    blocks = [(page, item) for page in PAGES for item in manual_text.read(page) if isinstance(item, Block)]
    unclaimed = [(page, block.text) for page, block in blocks if block.language != "text" and block.text not in claimed]
    assert unclaimed == [], "give each a test, and name that in elsewhere.py"


@pytest.mark.parametrize("command", left_out("make "))
def test_the_make_target_exists(command: str) -> None:
    _, target, *variables = shlex.split(command)
    makefiles = "".join(path.read_text() for path in [ROOT / "Makefile", *ROOT.glob("mk/*.mk")])
    assert re.search(rf"^{target}:", makefiles, re.MULTILINE)
    for variable in variables:
        assert f"$({variable.partition('=')[0]})" in makefiles
        if not variable.startswith("BENCH="):
            continue
        options = variable.removeprefix("BENCH=").split()
        # The values are checked on the way to --help, and unknown options are not.
        usage = subprocess.check_output([sys.executable, ROOT / "bench/run.py", *options, "--help"], text=True)
        assert {option for option in options if option.startswith("--")} <= set(usage.split())


@pytest.mark.parametrize("command", left_out(r"go test \./"))
def test_the_go_tests_exist(command: str) -> None:
    _, _, package, *flags = shlex.split(command)
    sources = "".join(path.read_text() for path in (ROOT / package).glob("*_test.go"))
    for flag, patterns in zip(flags[::2], flags[1::2], strict=True):
        if flag != "-count" and patterns != "^$":
            kind = {"-run": "Test", "-bench": "Benchmark", "-fuzz": "Fuzz"}[flag]
            names = " ".join(re.findall(rf"^func ({kind}\w+)", sources, re.MULTILINE))
            assert [pattern for pattern in patterns.split("|") if not re.search(pattern, names)] == []


def test_the_tests_on_a_card_find_what_they_quote() -> None:
    """CI cannot run them, so an edit of the manual would break them unseen."""
    source = (ROOT / "python/tests/gpu/test_manual.py").read_text()
    quotes = []
    for test in source.split("\ndef "):
        own_page = "".join(re.findall(r'^    page = "(.*)"$', test, re.MULTILINE))
        for finder, page, part in re.findall(r"""\b(command|block|inline)\((?:page|"(.*?)"), (".*?"|'.*?')\)""", test):
            quotes.append(getattr(manual_text, finder)(page or own_page, part[1:-1]))
    assert quotes
