from types import SimpleNamespace


class _BaseStream:
    def __init__(self, ptr: int) -> None:
        self.ptr = ptr

    def begin_capture(self) -> None:
        import fake_driver  # a test that never captures need not have it on its path

        fake_driver.begin_capture(self.ptr)


class Stream(_BaseStream):
    pass


class ExternalStream(_BaseStream):
    pass


class OutOfMemoryError(MemoryError):
    def __init__(self, size: int, total: int, limit: int) -> None:
        super().__init__(f"Out of memory allocating {size} bytes, with {total} of {limit} in use.")


class _Cuda:
    Stream = Stream
    ExternalStream = ExternalStream
    memory = SimpleNamespace(OutOfMemoryError=OutOfMemoryError)
    runtime = SimpleNamespace(getDevice=lambda: 0)
    allocator = None
    current_stream = Stream(0)

    def set_allocator(self, allocator: object) -> None:
        self.allocator = allocator

    def get_current_stream(self, _device: int) -> Stream:
        return self.current_stream

    def UnownedMemory(self, ptr: int, _size: int, owner: object, _device: int) -> SimpleNamespace:
        return SimpleNamespace(ptr=ptr, owner=owner)

    def MemoryPointer(self, memory: SimpleNamespace, _offset: int) -> SimpleNamespace:
        return memory


cuda = _Cuda()


def get_default_memory_pool() -> SimpleNamespace:
    return SimpleNamespace(free_all_blocks=lambda: None)
