"""The commands and the examples of the manual, read from its text."""

import re
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).resolve().parents[2]
PAGES = ["README.md", *sorted(f"docs/{page.name}" for page in ROOT.glob("docs/*.md")), "examples/policies/README.md"]

_SHELLS = {"sh", "bash", "shell"}
_CODE = re.compile(r"^ *```(?P<language>\w*)\n(?P<block>.*?)^ *```$|`(?P<inline>[^`]+)`", re.MULTILINE | re.DOTALL)
# In running text, only its first word tells a command from other code.
_COMMAND = re.compile(
    r"(\w+=\S+ +)*(gpupolicy|make|go|cc|pip|python3?|pytest|cargo|rustup|dlv|srun|torchrun|kubectl) .+|\.ci/run"
)


class Command(NamedTuple):
    """A line for a shell. `shown` is the output under it, and is `exact` in a console block."""

    text: str
    shown: str = ""
    exact: bool = False


class Block(NamedTuple):
    """A fenced block that holds no commands."""

    language: str
    text: str


def read(page: str) -> list[Command | Block]:
    """All that a page has, in order."""
    found: list[Command | Block] = []
    for code in _CODE.finditer((ROOT / page).read_text()):
        if code["inline"] is None:
            found += _fenced(code["language"], code["block"])
        elif _COMMAND.fullmatch(text := " ".join(code["inline"].split())):
            found.append(Command(text))
    return found


def commands(page: str) -> list[str]:
    return [item.text for item in read(page) if isinstance(item, Command)]


def command(page: str, part: str) -> str:
    """The page's one command that has `part` in it."""
    return _only(page, part, commands(page))


def block(page: str, part: str) -> str:
    """The page's one block that has `part` in it."""
    return _only(page, part, [item.text for item in read(page) if isinstance(item, Block)])


def inline(page: str, part: str) -> str:
    """The one piece of code in the page's running text that has `part` in it."""
    return _only(page, part, [code["inline"] or "" for code in _CODE.finditer((ROOT / page).read_text())])


def _only(page: str, part: str, texts: list[str]) -> str:
    found = {text for text in texts if part in text}
    assert len(found) == 1, f"{page} has {part!r} in {len(found)} places"
    return found.pop()


def _fenced(language: str, text: str) -> list[Command | Block]:
    if language in _SHELLS:
        return [Command(line) for line in map(_uncommented, text.replace("\\\n", "").splitlines()) if line]
    if text.startswith("$ "):
        exchanges = re.findall(r"^\$ (.*)\n((?:(?!\$ ).*\n)*)", text, re.MULTILINE)
        return [Command(_uncommented(line), shown, language == "console") for line, shown in exchanges]
    return [Block(language, text)]


def _uncommented(line: str) -> str:
    return re.sub(r"(^|\s)#.*", "", line).strip()
