"""Gives a child that is forked before any use of CUDA a pool of its own, set up as the parent's was."""

import os
from collections.abc import Callable

from . import _capi, _driver

_deeds: list[_capi.Deed] = []
_bequest: object = None  # the library keeps a pointer to it
_cuda_was_used = False
_heir_actions: list[Callable[[], None]] = []

# Whether this is a child whose parent had a pool, and had used CUDA. It can have none.
poolless = False


def note(kind: int, options: _capi.Options, device: int = _capi.ALL_DEVICES) -> None:
    """Keep a call that succeeded, for a child to repeat."""
    if not _driver.initialised():
        _deeds.append(_capi.Deed(kind, device, options))


def in_heir(action: Callable[[], None]) -> None:
    """Have each child that gets a pool call `action` as it starts."""
    _heir_actions.append(action)


def _before() -> None:
    global _cuda_was_used
    _cuda_was_used = poolless or _driver.initialised()


def _in_child() -> None:
    global _bequest, poolless
    if not _capi.library.cache_info().currsize:
        return
    poolless = _cuda_was_used
    _bequest = None if poolless else (_capi.Deed * (len(_deeds) + 1))(*_deeds)
    _capi.library().gpupolicy_adapter_inherit(_bequest, len(_deeds))
    for action in () if poolless else _heir_actions:
        action()


os.register_at_fork(before=_before, after_in_child=_in_child)
