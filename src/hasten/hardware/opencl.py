"""The devices of every OpenCL platform. This loads their drivers, which may hang or crash."""

import ctypes
import ctypes.util
from dataclasses import dataclass

_ALL_TYPES, _CPU_TYPE = 0xFFFFFFFF, 2
# From the OpenCL headers.
_TEXTS = {"model": 0x102B, "vendor": 0x102C, "driver": 0x102D}
_NUMBERS = {
    "type": 0x1000,
    "compute_units": 0x1002,
    "largest_group": 0x1004,
    "largest_buffer": 0x1010,
    "memory": 0x101F,
}


@dataclass(frozen=True)
class OpenClDevice:
    """`handle` holds only in this process. Sizes of memory are in bytes."""

    handle: int
    model: str
    vendor: str
    driver: str
    type: int
    compute_units: int
    largest_group: int
    largest_buffer: int
    memory: int

    @property
    def is_processor(self) -> bool:
        return bool(self.type & _CPU_TYPE)


def find_opencl_devices() -> list[OpenClDevice]:
    """In the order of the names `opencl:0`, `opencl:1`: graphics cards first."""
    if (path := ctypes.util.find_library("OpenCL")) is None:
        return []
    library = ctypes.CDLL(path)
    devices = [
        _described(library, handle)
        for platform in _listed(library.clGetPlatformIDs)
        for handle in _listed(
            library.clGetDeviceIDs, ctypes.c_void_p(platform), ctypes.c_uint64(_ALL_TYPES)
        )
    ]
    return sorted(devices, key=lambda device: device.is_processor)


def _listed(function: "ctypes._FuncPointer", *first: object) -> list[int]:
    handles, count = (ctypes.c_void_p * 256)(), ctypes.c_uint32()
    status = function(*first, len(handles), handles, ctypes.byref(count))
    return [] if status else [handle for handle in handles[: count.value] if handle]


def _described(library: ctypes.CDLL, handle: int) -> OpenClDevice:
    def asked(key: int) -> bytes:
        answer = ctypes.create_string_buffer(1024)
        size = ctypes.c_size_t(len(answer) - 1)
        library.clGetDeviceInfo(ctypes.c_void_p(handle), key, size, answer, None)
        return answer.raw

    texts = [asked(key).partition(b"\0")[0].decode(errors="replace") for key in _TEXTS.values()]
    model, vendor, driver = (" ".join(text.split()) for text in texts)
    numbers = (int.from_bytes(asked(key)[:8], "little") for key in _NUMBERS.values())
    return OpenClDevice(handle, model, vendor, driver, *numbers)
