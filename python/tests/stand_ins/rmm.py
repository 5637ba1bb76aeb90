from collections.abc import Callable
from types import SimpleNamespace


class Stream:
    def __init__(self, handle: int = 0) -> None:
        self.handle = handle

    def __cuda_stream__(self) -> tuple[int, int]:
        return 0, self.handle


resources: dict[int, object] = {}
_hooks: set[Callable[[], None]] = set()

pylibrmm = SimpleNamespace(stream=SimpleNamespace(Stream=Stream))
mr = SimpleNamespace(
    get_per_device_resource=resources.get,
    set_per_device_resource=resources.__setitem__,
    CallbackMemoryResource=lambda allocate, deallocate: SimpleNamespace(allocate=allocate, deallocate=deallocate),
)
register_reinitialize_hook = _hooks.add
unregister_reinitialize_hook = _hooks.discard


def reinitialize() -> None:
    for hook in _hooks:
        hook()
    resources.clear()
