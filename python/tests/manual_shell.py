"""A reader's shell, which fills in a command's placeholders and runs it."""

import contextlib
import os
import re
import signal
import subprocess
import threading
from collections.abc import Iterator
from pathlib import Path

PATIENCE_SECONDS = 300


class Shell:
    def __init__(self, folder: Path, environment: dict[str, str]) -> None:
        self.folder = folder
        self.environment = environment
        self.placeholders: dict[str, str] = {}

    def fill(self, text: str) -> str:
        """Replace each placeholder that is not part of a longer word."""
        for_any = "|".join(map(re.escape, sorted(self.placeholders, key=len, reverse=True))) or "(?!)"
        return re.sub(rf"(?:(?<!\w)|(?=\$))(?:{for_any})(?!\w)", lambda found: self.placeholders[found[0]], text)

    def run(self, command: str, *, may_fail: bool = False) -> str:
        """Both output streams of a command, which gets no input."""
        with self._process(command) as process:
            output = process.communicate()[0]
        print(output)
        assert may_fail or process.returncode == 0, f"`{command}` ended with status {process.returncode}:\n{output}"
        return output

    @contextlib.contextmanager
    def job(self, command: str) -> Iterator[None]:
        """Keep a job running as PID. It must print "ready", and then read its input to the end."""
        with self._process(f"exec {command}") as process:
            _read_until(process, "ready")
            self.placeholders |= dict.fromkeys(["PID", "4242"], str(process.pid))
            yield
            output = process.communicate()[0]
        assert process.returncode == 0, f"`{command}` ended with status {process.returncode}:\n{output}"

    @contextlib.contextmanager
    def until_interrupted(self, command: str, sign_of_life: str) -> Iterator[str]:
        """Keep a command that never ends running, and give its first line with `sign_of_life` in it."""
        with self._process(f"exec {command}") as process:
            yield _read_until(process, sign_of_life)
            process.terminate()
            output = process.communicate()[0]
        assert process.returncode == 0, f"`{command}` ended with status {process.returncode}:\n{output}"

    def add_program(self, name: str, script: str) -> None:
        """Put a shell script in the first folder of PATH."""
        program = Path(self.environment["PATH"].split(os.pathsep)[0], name)
        program.write_text(f"#!/bin/sh\n{script}\n")
        program.chmod(0o755)

    @contextlib.contextmanager
    def _process(self, command: str) -> Iterator[subprocess.Popen[str]]:
        print("$", filled := self.fill(command))
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        line = ["bash", "-e", "-o", "pipefail", "-c", filled]
        with subprocess.Popen(
            line, cwd=self.folder, env=self.environment, text=True, start_new_session=True, **pipes
        ) as process:
            watchdog = threading.Timer(PATIENCE_SECONDS, _end, [process])
            watchdog.start()
            try:
                yield process
            finally:
                watchdog.cancel()
                _end(process)


def _end(process: subprocess.Popen[str]) -> None:
    if process.poll() is None:
        os.killpg(process.pid, signal.SIGKILL)


def _read_until(process: subprocess.Popen[str], wanted: str) -> str:
    said = ""
    for line in process.stdout:
        if re.search(rf"\b{wanted}\b", line):
            return line
        said += line
    raise AssertionError(f"`{process.args[-1]}` ended without saying {wanted!r}:\n{said}")
