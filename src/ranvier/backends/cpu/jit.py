"""From LLVM IR to loaded machine code, through a cache on disk. The only user of llvmlite."""

import os
import threading
import weakref
from collections.abc import Callable
from functools import cache
from typing import Any

import llvmlite
import llvmlite.binding as llvm

from ranvier.backends.cpu import code_cache
from ranvier.backends.cpu.vector.builder import Target

# LLVM is not safe across threads, and a child must not inherit it in the middle of a call.
_lock = threading.Lock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release)

# Engines whose code nothing uses any more. The collector must not free them itself, outside the lock.
_unused: list[Any] = []


class Code:
    """Machine code in memory, for as long as this object lives.

    `identity` tells it from all other code that Ranvier emits, and names it in the cache; None keeps it out.
    """

    def __init__(self, source: Callable[[], str], identity: str | None, target: Target, *functions: str) -> None:
        with _lock:
            while _unused:
                _unused.pop().close()
            key = identity and code_cache.key(identity, repr(target), llvmlite.__version__)
            binary = code_cache.read(key) if key else None
            if binary is None:
                binary = compile_object(source(), target)
                if key:
                    code_cache.write(key, binary)
            # llvmlite's own memory manager keeps code and constants within reach of short relocations. It
            # has no room for stubs, so emitted code must never call a function outside its module by name.
            with llvm.parse_assembly("") as empty:
                engine = llvm.create_mcjit_compiler(empty, _machine(target), use_lmm=True)
                engine.remove_module(empty)  # compiling it would take twice as long as all the rest
            engine.add_object_file(llvm.ObjectFileRef.from_data(binary))
            engine.finalize_object()
            self.addresses: dict[str, int] = {name: engine.get_function_address(name) for name in functions}
            weakref.finalize(self, _unused.append, engine)


def compile_object(source: str, target: Target) -> bytes:
    """An object file for any target, this processor or another."""
    with _machine(target) as machine, llvm.create_context() as context:
        module = llvm.parse_assembly(source, context)
        module.triple, module.data_layout = machine.triple, str(machine.target_data)
        module.verify()
        # A pass builder cannot be used twice, and llvmlite never frees 1.5 kB of each.
        with module, llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options()) as builder:
            _passes().run(module, builder)
            return bytes(machine.emit_object(module))


@cache
def _passes() -> Any:
    """Made once, since llvmlite never frees a pass manager.

    The builder emits the loops as they should run, so little is left to optimise, and each further pass would cost
    compile time.
    """
    passes = llvm.create_new_module_pass_manager()
    passes.add_sroa_pass()
    passes.add_sccp_pass()
    passes.add_simplify_cfg_pass()
    passes.add_dead_code_elimination_pass()
    return passes


@cache
def host(level: str) -> Target | None:
    """This processor, or None if code cannot be emitted for it.

    A `level` of "avx2" or "sse2" leaves its later instructions unused. "wide" has the tiles of AVX-512 in AVX2 code.
    """
    with _lock:
        triple, cpu = llvm.get_process_triple(), llvm.get_host_cpu_name()
        try:
            features = llvm.get_host_cpu_features()
        except RuntimeError:  # some systems do not tell, and then the processor's name decides
            features = llvm.FeatureMap()
    if triple.startswith(("aarch64", "arm64")):
        return Target(triple, cpu, features.flatten(), 16, 32)
    if not triple.startswith("x86_64"):
        return None
    if level == "wide" and (narrow := host("avx2")):
        return narrow._replace(vector_bytes=64, registers=32)
    if level == "sse2" or not features.get("avx"):
        return Target(triple, "x86-64", "", 16, 16)
    if level == "avx2" and features.get("avx2") and features.get("fma"):
        return Target(triple, "x86-64", "+avx2,+fma", 32, 16)
    is_wide = features.get("avx512f") and features.get("avx512dq")
    return Target(triple, cpu, features.flatten(), 64 if is_wide else 32, 32 if is_wide else 16)


def _machine(target: Target) -> Any:
    _initialize(is_native=target.triple == llvm.get_process_triple())
    triple, features = target.triple, target.features
    if "-windows-" in triple:
        # A Windows triple gives COFF, on which LLVM's JIT crashes, and calls __chkstk for a large stack frame.
        # All that the code needs of Windows is its calling convention, and on Arm that x18 is left alone.
        triple = f"{triple.partition('-')[0]}-unknown-none-elf"
        features += ",+reserve-x18" * target.is_arm
    return llvm.Target.from_triple(triple).create_target_machine(
        target.cpu, features, opt=2, reloc="pic", codemodel="small", jit=True
    )


@cache
def _initialize(*, is_native: bool) -> None:
    if is_native:
        llvm.initialize_native_target()
        llvm.initialize_native_asmprinter()
    else:
        llvm.initialize_all_targets()
        llvm.initialize_all_asmprinters()
