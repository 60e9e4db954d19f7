"""Holds the threads, the arena and the loaded programs. A process has one of each pool."""

import contextlib
import ctypes
import mmap
import os
import threading
from collections.abc import Sequence
from pathlib import Path

import jax
import numpy as np

from hasten.engines.cpu import native
from hasten.engines.cpu.program import Program
from hasten.engines.cpu.target import INSTRUCTION_SETS

FFI_TARGET = "hasten_cpu"
MOST_THREADS = 1024  # The number of queues in runtime.ll.
_ENTRY_POINTS = ("hasten_start", "hasten_set_arena", "hasten_call", "hasten_run")
_HUGE_PAGE = 2 * 2**20


def compile_runtime(isa: str) -> bytes:
    names = ("runtime.ll", f"runtime_{INSTRUCTION_SETS[isa].architecture}.ll")
    return native.compile_text("".join(Path(__file__).with_name(n).read_text() for n in names), isa)


def table_of(program: Program, kernels: Sequence[int]) -> list[int]:
    """What runtime.ll runs, given the address of each kernel."""
    entries = [len(program.calls), program.arena_bytes, program.scratch_bytes]
    for kernel, tasks, *places in program.calls:
        entries += [kernels[kernel], tasks, len(places) // 2, *places]
    return entries


class Runtime:
    def __init__(self, code: bytes, threads: int) -> None:
        self._threads = threads
        self.library = library = native.Library(code, _ENTRY_POINTS)
        self._start_threads = ctypes.CFUNCTYPE(None, ctypes.c_int64)(
            library.address("hasten_start")
        )
        self._set_arena = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(
            library.address("hasten_set_arena")
        )
        self._arena = np.empty(0, np.uint8)
        self._loaded: list[object] = []
        self._start()
        os.register_at_fork(after_in_child=self._start)
        handler = jax.ffi.pycapsule(ctypes.CFUNCTYPE(None)(library.address("hasten_call")))
        jax.ffi.register_ffi_target(FFI_TARGET, handler, platform="cpu")
        # Threads run this code until the process ends, so Python must never free it, even at exit.
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(self))

    def _start(self) -> None:
        self._lock = threading.Lock()
        self._start_threads(self._threads)

    @property
    def reserved(self) -> int:
        return self._arena.size

    def memory_for(self, program: Program) -> int:
        return program.arena_bytes + self._threads * program.scratch_bytes

    def load(self, program: Program) -> int:
        """Make the program ready to run, and return the address of its table."""
        library = native.Library(program.code, program.kernels)
        kernels = [library.address(name) for name in program.kernels]
        table = np.array(table_of(program, kernels), np.int64)
        with self._lock:
            self._reserve(self.memory_for(program))
            self._loaded += [library, table]
        return int(table.ctypes.data)

    def _reserve(self, size: int) -> None:
        """Programs run one at a time, so they share an arena of the largest size that any needs."""
        if size + _HUGE_PAGE <= self._arena.size:
            return
        memory = mmap.mmap(-1, size + _HUGE_PAGE, flags=mmap.MAP_PRIVATE)
        with contextlib.suppress(AttributeError, OSError):
            memory.madvise(mmap.MADV_HUGEPAGE)
        arena = np.frombuffer(memory, np.uint8)
        self._set_arena(-(-arena.ctypes.data // _HUGE_PAGE) * _HUGE_PAGE)
        self._arena = arena
