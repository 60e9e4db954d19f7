"""LLVM: from text to machine code, and from machine code to addresses in this process."""

from collections.abc import Iterable
from typing import Any

import llvmlite.binding as llvm

# The x86-64 level that each instruction set is compiled for, and the features that it asks.
_LEVELS = {"avx512": "x86-64-v4", "avx2": "x86-64-v3"}
_FEATURES = {
    "avx512": ("avx512f", "avx512bw", "avx512cd", "avx512dq", "avx512vl"),
    "avx2": ("avx2", "fma", "bmi", "bmi2", "lzcnt", "movbe"),
}
VERSION = llvm.llvm_version_info


def instruction_sets() -> list[str]:
    """Those that this processor runs, best first."""
    if not llvm.get_process_triple().startswith("x86_64"):
        return []
    features = llvm.get_host_cpu_features()
    return [isa for isa, needed in _FEATURES.items() if all(features.get(name) for name in needed)]


def _machine(isa: str) -> Any:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    target = llvm.Target.from_triple(llvm.get_process_triple())
    return target.create_target_machine(_LEVELS[isa], opt=2, reloc="pic", codemodel="small")


def compile_text(text: str, isa: str) -> bytes:
    machine = _machine(isa)
    with llvm.create_context() as context, llvm.parse_assembly(text, context) as module:
        module.triple, module.data_layout = machine.triple, str(machine.target_data)
        module.verify()
        # The templates have already shared, hoisted and vectorized, so little is left to do.
        passes = llvm.create_new_module_pass_manager()
        passes.add_sroa_pass()
        passes.add_simplify_cfg_pass()
        passes.add_dead_code_elimination_pass()
        passes.run(module, llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options()))
        return bytes(machine.emit_object(module))


class Library:
    """Machine code that stays in memory for as long as this object does."""

    def __init__(self, code: bytes, names: Iterable[str]) -> None:
        # JITLink keeps code and constants close, as the small code model needs. MCJIT may not.
        self._linker = llvm.create_lljit_compiler(_machine("avx2"), use_jit_link=True)
        builder = llvm.JITLibraryBuilder().add_object_img(code).add_current_process()
        for name in names:
            builder.export_symbol(name)
        self._linked = builder.link(self._linker, "hasten")

    def address(self, name: str) -> int:
        return int(self._linked[name])
