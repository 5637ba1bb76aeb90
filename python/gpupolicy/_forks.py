"""Gives a child that is forked before any use of CUDA a pool of its own, set up as the parent's was."""

import os
from collections.abc import Callable

from . import _capi, _driver

_deeds: list[_capi.Deed] = []
_bequest: object = None  # the library keeps a pointer to it
_cuda_was_used = False
_full_paths: dict[bytes | None, bytes] = {}  # of the policy that the pool was opened with
_heir_actions: list[Callable[[], None]] = []

# Whether this is a child whose parent had a pool, and had used CUDA. It can have none.
poolless = False


def note(kind: int, options: _capi.Options, device: int = _capi.ALL_DEVICES) -> None:
    """Keep a call that succeeded, for a child to repeat."""
    if _driver.initialised():
        return
    deed = _capi.Deed(kind, device, options)
    # The program may change its folder before it forks. A shipped policy's name has no dot or slash.
    if options.policy and set(options.policy) & set(b"./"):
        deed.options.policy = os.path.abspath(options.policy)
        if kind == _capi.OPEN:
            deed.options.policy = _full_paths.setdefault(options.policy, deed.options.policy)
    if options.record:
        deed.options.record = os.path.abspath(options.record)
    _deeds.append(deed)


def spelling(policy: bytes | None) -> bytes | None:
    """What a child's pool knows a policy by, so that the child may repeat its parent's `install`."""
    return policy if _bequest is None else _full_paths.get(policy, policy)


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
