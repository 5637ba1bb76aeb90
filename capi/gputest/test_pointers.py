"""The driver's answers about the pool's memory, against those about its own."""

import sys

from test_run import PROGRAMS, plain, report, run


def test_a_tensor_has_the_attributes_of_the_drivers_own_memory() -> None:
    program = [sys.executable, PROGRAMS / "registers_a_tensor.py"]
    expected, found = report(plain(program)), report(run("", program))
    for tensors in expected, found:
        assert len({tensor.pop("buffer") for tensor in tensors}) == len(tensors)
    assert found == expected
