"""An arbiter in a folder of its own, and the programs that are its members."""

import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

from program import ANSWER_SECONDS, COMMAND, Json, Program

GIB = 2**30
BEGAN = time.monotonic()


def say(text: str) -> None:
    print(f"[{time.monotonic() - BEGAN:5.1f} s] {text}", file=sys.stderr, flush=True)


class SharedCard:
    """The arbiter and the members end with the stack."""

    def __init__(self, stack: ExitStack, **settings: str) -> None:
        self.stack = stack
        self.folder = stack.enter_context(tempfile.TemporaryDirectory(ignore_cleanup_errors=True))
        flags = [f"--set={key}={value}" for key, value in settings.items()]
        self.arbiter = Program(stack, "the arbiter", [COMMAND, "arbiter", "--dir", self.folder, *flags])
        self.wait_until("the arbiter listens", lambda: bool(self.status()))

    def member(self, name: str, command: list[Any], *flags: str, **variables: str) -> Program:
        run = [COMMAND, "run", "--share", "--name", name, *flags, "--", *command]
        return Program(self.stack, name, run, GPUPOLICY_SHARE_DIR=self.folder, **variables)

    def status(self) -> Json:
        """It is empty while no arbiter answers."""
        done = subprocess.run(
            [COMMAND, "status", "arbiter", "--json"],
            env=self.arbiter.environment | {"GPUPOLICY_SHARE_DIR": self.folder},
            capture_output=True,
            timeout=ANSWER_SECONDS,
        )
        return {} if done.returncode else json.loads(done.stdout)

    def members(self) -> dict[str, Json]:
        return {each["name"]: each for card in self.status().get("cards", []) for each in card["members"]}

    def summary(self) -> str:
        def describe(member: Json) -> str:
            held, host, pages = (member[f"{key}_bytes"] / GIB for key in ("held", "host", "host_held"))
            why = f" ({member['why']})" if "why" in member else ""
            return f"{member['name']} {member['state']}{why}, {held:.1f} GiB + {host:.1f} of {pages:.1f} on the host"

        return "; ".join(map(describe, self.members().values()))

    def wait_until(self, what: str, holds: Callable[[], bool], seconds: float = ANSWER_SECONDS) -> None:
        began = reported = time.monotonic()
        while not holds():
            if time.monotonic() > began + seconds:
                raise TimeoutError(f"not so after {seconds:.0f} s: {what}: {self.status()}")
            if time.monotonic() > reported + 5:
                say(f"until {what}: {self.summary()}")
                reported = time.monotonic()
            time.sleep(0.02)

    def await_replies(self, what: str, programs: list[Program], seconds: float) -> None:
        self.wait_until(what, lambda: not any(each.replies.empty() for each in programs), seconds)
