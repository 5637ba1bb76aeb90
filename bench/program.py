"""A child process that answers in JSON lines, and the control socket of its pool. Every wait has a deadline."""

import json
import os
import queue
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[1]
COMMAND = ROOT / "build/bin/gpupolicy"
SERVER = [sys.executable, ROOT / "bench/workloads/server.py"]
DRIVER = [sys.executable, ROOT / "bench/driver_worker.py"]

START_SECONDS = 120  # imports from a cold disk, and compiling
ANSWER_SECONDS = 30

Json = dict[str, Any]


class RefusedError(Exception):
    """The pool answered a request with an error."""


def under_spill(command: list[Any], **settings: str) -> list[Any]:
    flags = [f"--set={key}={value}" for key, value in settings.items()]
    return [COMMAND, "run", "--policy", "spill", *flags, "--", *command]


class Program:
    """It starts at once, and ends with the stack. Its socket is in a folder of its own."""

    def __init__(self, stack: ExitStack, name: str, command: list[Any], **variables: str) -> None:
        self.name = name
        folder = stack.enter_context(tempfile.TemporaryDirectory())
        self.environment = os.environ | variables | {"GPUPOLICY_CONTROL_DIR": folder, "PYTHONFAULTHANDLER": "1"}
        self.environment["PYTHONPATH"] = os.pathsep.join(filter(None, [str(ROOT / "python"), os.getenv("PYTHONPATH")]))
        self.process = subprocess.Popen(
            command, env=self.environment, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
        )
        stack.callback(self.kill)
        self.socket = Path(folder, f"{self.process.pid}.sock")
        self.replies: queue.Queue[Json | None] = queue.Queue()
        threading.Thread(target=self._read, daemon=True).start()

    def _read(self) -> None:
        with self.process.stdout as lines:
            for line in lines:
                if line.startswith(('{"', "{}")):
                    self.replies.put(json.loads(line))
                elif line == "ready\n":
                    self.replies.put({})
                else:  # the libraries print too
                    sys.stderr.write(line)
        self.replies.put(None)

    def send(self, request: object) -> None:
        print(json.dumps(request), file=self.process.stdin, flush=True)

    def receive(self, seconds: float = ANSWER_SECONDS) -> Json:
        reply = self._next(seconds)
        if reply is None:
            raise RuntimeError(f"{self.name} has ended, with status {self.process.wait(ANSWER_SECONDS)}")
        return reply

    def ask(self, request: object, seconds: float = ANSWER_SECONDS) -> Json:
        self.send(request)
        return self.receive(seconds)

    def finish(self, seconds: float = ANSWER_SECONDS) -> list[Json]:
        """End its input, see that it exits well, and return the replies that were not yet received."""
        self.process.stdin.close()
        deadline = time.monotonic() + seconds
        rest = list(iter(lambda: self._next(max(0, deadline - time.monotonic())), None))
        if status := self.process.wait(ANSWER_SECONDS):
            raise RuntimeError(f"{self.name} has ended, with status {status}")
        return rest

    def _next(self, seconds: float) -> Json | None:
        try:
            return self.replies.get(timeout=seconds)
        except queue.Empty:
            raise self._stuck("is silent") from None

    def _stuck(self, how: str) -> RuntimeError:
        state = "no pool has answered"
        with suppress(OSError, RefusedError):
            state = str(self._request({"op": "status"}, seconds=3))
        self.process.send_signal(signal.SIGABRT)  # Python then prints where each thread is
        with suppress(subprocess.TimeoutExpired):
            self.process.wait(2)
        return RuntimeError(f"{self.name} {how}: {state}")

    def kill(self) -> None:
        self.process.kill()
        with suppress(BrokenPipeError):
            self.process.stdin.close()
        self.process.wait(ANSWER_SECONDS)

    def pool(self, op: str = "status", **arguments: object) -> Json:
        """Make one request, without the time that the command takes to start.

        It returns the stats of the first device afterwards, which are empty until the program allocates.
        """
        try:
            return self._request({"op": op, **arguments}, ANSWER_SECONDS)
        except TimeoutError:
            raise self._stuck(f"does not answer a {op}") from None

    def _request(self, request: Json, seconds: float) -> Json:
        with socket.socket(socket.AF_UNIX) as connection:
            connection.settimeout(seconds)
            connection.connect(str(self.socket))
            with connection.makefile() as lines:
                lines.readline()  # the greeting
                connection.sendall(json.dumps(request).encode() + b"\n")
                line = lines.readline()
        if not line:
            raise ConnectionError(f"the pool of {self.name} hung up during {request['op']}")
        reply = json.loads(line)
        if reply.get("error"):
            raise RefusedError(reply["error"])
        stats = (reply["status"]["devices"] or [{}])[0]
        stats.pop("decisions", None)
        return stats

    def wait_until(self, what: str, holds: Callable[[Json], bool], seconds: float = 20) -> Json:
        deadline = time.monotonic() + seconds
        while not holds(stats := self.pool()):
            if time.monotonic() > deadline:
                raise TimeoutError(f"{self.name} is not {what} after {seconds} s: {stats}")
            time.sleep(0.05)
        return stats


class Server:
    """server.py, once it is ready. It is checked to give the expected results every time, or else its first."""

    def __init__(self, program: Program, expected: list[float] | None = None) -> None:
        self.program = program
        program.receive(START_SECONDS)
        self.expected = expected or program.ask(1)["results"]

    def check(self, reply: Json) -> None:
        if reply["results"] != self.expected:
            raise RuntimeError(f"{self.program.name} answers {reply['results']}, not {self.expected}")

    def answer(self, passes: int = 1, seconds: float = ANSWER_SECONDS) -> float:
        began = time.perf_counter()
        self.check(self.program.ask(passes, seconds))
        return time.perf_counter() - began


def offloaded(stats: Json) -> bool:
    return stats["state"] == "offloaded" and stats["held_bytes"] == 0
