"""CPython's own tests of what a process owns. Every interpreter that they start uses the card too."""

import os
import sys
from xml.etree import ElementTree

import pytest

from conftest import Hosts

PYTHON = os.environ.get("HOST_PYTHON", sys.executable)
SUITES = ["signal", "threading", "os", "subprocess", "faulthandler"]
SUITES += [f"multiprocessing_{method}" for method in ("fork", "forkserver", "spawn")]


def outcomes(hosts: Hosts, suite: str) -> list[dict[str, str]]:
    """What became of each test, without the pool and with it. The two mostly sleep, so they run side by side."""
    reports = {pool: hosts.folder / f"{suite}-{pool}.xml" for pool in (False, True)}
    command = [PYTHON, "-m", "test", f"test_{suite}", "--timeout=1800"]
    runs = [hosts.start([*command, f"--junit-xml={to}"], pool=pool, program="python") for pool, to in reports.items()]
    for run, pool in zip(runs, reports, strict=True):
        assert run.stdout.readline(), "this Python lacks the suite: name another in HOST_PYTHON"
        assert hosts.has_pool(run) == pool
    for run in runs:
        print(run.communicate()[0])
    return [
        {case.attrib["name"]: verdict(case) for case in ElementTree.parse(report).iter("testcase")}
        for report in reports.values()
    ]


def verdict(case: ElementTree.Element) -> str:
    for kind in ("error", "failure", "skipped"):
        if (found := case.find(kind)) is not None:
            if kind != "skipped":
                print(case.attrib["name"], found.text)
            return kind
    return "passed"


@pytest.mark.parametrize("suite", SUITES)
def test_the_suite_gives_the_same_results(hosts: Hosts, suite: str) -> None:
    plain, pooled = outcomes(hosts, suite)
    passed = list(plain.values()).count("passed")
    print(f"test_{suite}: {passed} of {len(plain)} pass without the pool")
    assert passed
    assert pooled == plain
