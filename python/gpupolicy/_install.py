"""Opens the pool, and puts each framework's adapter in place now or at its import."""

import ctypes
import functools
import importlib
import os
import sys
import threading
import warnings
from collections.abc import Callable, Iterable, Mapping

from . import _arguments, _capi, _forks, _imports
from ._arguments import Limit, Policy, Setting
from ._errors import InstallError, InvalidArgumentError

# Each adapter, by the module whose import calls for it.
_FRAMEWORKS = {"torch": "torch", "cupy": "cupy", "numba": "numba.cuda", "rmm": "rmm"}

_lock = threading.RLock()
_served: frozenset[str] | None = None


def install(
    policy: Policy | None = None,
    settings: Mapping[str, Setting] | None = None,
    *,
    limit: Limit | None = None,
    process_limit: Limit | None = None,
    exclusive: bool | None = None,
    record: str | os.PathLike[str] | None = None,
    control: bool | None = None,
    frameworks: Iterable[str] | None = None,
    **more_settings: Setting,
) -> None:
    """Serve PyTorch, CuPy, Numba and RMM from one pool, whether they are imported before or after.

    It imports none of them and touches no GPU. Call it before PyTorch's first CUDA tensor.
    An argument left out takes its GPUPOLICY_* environment variable, or else its default.

    Args:
        policy: A shipped policy's name, the path of a .wasm file, or a module's bytes.
        settings: The policy's settings, which may also be given as keywords, unless this
            function has an argument of that name. It may gain some.
        limit: The most that the pool holds on each device: bytes, "20GiB", 0.9 or "90%".
        process_limit: The most that the whole process has on each device, as nvidia-smi counts it:
            the context and other libraries too. It can lower one set from outside, but not lift it.
        exclusive: A promise that no other thread submits GPU work while one allocates.
            Under `gpupolicy run` live data moves without it.
        record: A file to record the allocations in, for `gpupolicy replay`.
        control: False turns off the socket that `gpupolicy ps` and `swap` use.
        frameworks: Which of "torch", "cupy", "numba" and "rmm" to serve. The default is all.

    Raises:
        InvalidArgumentError: The policy, a setting or the limit is bad.
        InstallError: A framework cannot be served, or an earlier call had other arguments.
    """
    global _served
    name, module = _arguments.policy(policy)
    options = _capi.Options(
        struct_size=ctypes.sizeof(_capi.Options),
        policy=_forks.spelling(name),
        module=module,
        module_size=len(module or b""),
        settings=_arguments.settings(settings, more_settings),
        limit=_arguments.limit(limit),
        process_limit=_arguments.limit(process_limit),
        record=None if record is None else _arguments.text("record", record),
        exclusive=_switch("exclusive", exclusive),
        control=_switch("control", control),
    )
    wanted = _choose(frameworks)
    with _lock:
        if _served not in (None, wanted):
            raise InstallError(f"install() was already called with frameworks={sorted(_served or ())}")
        present = [name for name in _FRAMEWORKS if name in wanted and sys.modules.get(_FRAMEWORKS[name])]
        # All that can fail comes before any framework changes.
        activations = [_prepare(name) for name in present]
        _capi.check(_capi.library().gpupolicy_open(options))
        _forks.note(_capi.OPEN, options)
        for activate in activations:
            activate()
        for framework in wanted.difference(present):
            _imports.when_imported(_FRAMEWORKS[framework], functools.partial(_serve, framework))
        first, _served = _served is None, wanted
    if first:
        _keep_nccl_off_the_pages()
        _finish_with_worker()
        _forks.in_heir(_finish_with_forked_worker)
        _watch_for_jax()


def installed() -> bool:
    """Whether `install` has succeeded in this process."""
    return _served is not None


def _prepare(framework: str) -> Callable[[], None]:
    """Check that a framework can be served, and return the step that does it."""
    adapter = importlib.import_module(f"{__package__}._adapters.{framework}")
    try:
        activate: Callable[[], None] = adapter.prepare(sys.modules[_FRAMEWORKS[framework]])
    except InstallError as error:
        if framework == "torch" and os.environ.get("GPUPOLICY_RUN"):
            return lambda: None  # `gpupolicy run` serves it from the same pool, without the adapter
        others = [name for name in _FRAMEWORKS if name != framework]
        raise InstallError(f"{error}\nTo leave {framework} on its own allocator, pass frameworks={others}.") from None
    return activate


def _serve(framework: str) -> None:
    _prepare(framework)()


def _choose(frameworks: Iterable[str] | None) -> frozenset[str]:
    if frameworks is None:
        return frozenset(_FRAMEWORKS)
    names = frozenset([frameworks] if isinstance(frameworks, str) else frameworks)
    if unknown := names.difference(_FRAMEWORKS):
        raise InvalidArgumentError(
            f"there is no adapter for {', '.join(sorted(map(repr, unknown)))}: choose from {', '.join(_FRAMEWORKS)}, "
            "or start the program with `gpupolicy run`"
        )
    return names


def _switch(name: str, value: bool | None) -> int:
    if value is None:
        return 0
    if not isinstance(value, bool):
        raise TypeError(f"{name} must be True or False, not {value!r}")
    return _capi.ON if value else _capi.OFF


def _keep_nccl_off_the_pages() -> None:
    """In a capture NCCL would give its peers the pages under a buffer. Only the interposer can refuse it those."""
    if not os.environ.get("GPUPOLICY_RUN"):
        os.environ.setdefault("NCCL_GRAPH_REGISTER", "0")


def _finish_with_worker() -> None:
    """A multiprocessing worker may end by os._exit, which would cut its recording short."""
    util = sys.modules.get("multiprocessing.util")
    if util is not None and sys.modules["multiprocessing"].parent_process() is not None:
        util.Finalize(None, _capi.library().gpupolicy_finish, exitpriority=-100)


def _finish_with_forked_worker() -> None:
    """A worker that has just been forked drops its finalizers before it starts."""
    if util := sys.modules.get("multiprocessing.util"):
        util.register_after_fork(_capi, lambda _: _finish_with_worker())


def _watch_for_jax() -> None:
    if os.environ.get("GPUPOLICY_RUN"):
        return
    if sys.modules.get("jax"):
        _warn_of_jax(stacklevel=4)
    else:
        _imports.when_imported("jax", functools.partial(_warn_of_jax, stacklevel=3))


def _warn_of_jax(stacklevel: int) -> None:
    warnings.warn(
        "JAX has no allocator hook, so gpupolicy.install() cannot serve it and it takes GPU memory by itself. "
        "Start the program with `gpupolicy run -- python ...` to put JAX in the pool.",
        RuntimeWarning,
        stacklevel=stacklevel,
    )
