"""Compile a function only as far as LLVM IR, and leave its optimization to the kernels that call it.

numba optimizes each function together with all its callees and generates machine code for them, so
a function that is five calls below a kernel is compiled six times.
"""

from typing import Any

from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler, Flags, compile_extra
from numba.core.registry import cpu_target


def _sort_after_callers(libraries: list[Any]) -> list[Any]:
    """Keep each library's last occurrence. Lazy linking drops a function that no live call needs yet."""
    return list(dict.fromkeys(reversed(libraries)))[::-1]


class _Library(JITCodeLibrary):
    def _optimize_functions(self, module: Any) -> None:
        module.data_layout = self._codegen._data_layout
        # numba builds a pass manager for each declaration too, which takes longer than the passes.
        for function in module.functions:
            if not function.is_declaration:
                manager, builder = self._codegen._function_pass_manager()
                manager.run(function, builder)


class DeferredLibrary(_Library):
    """One function's IR. A caller must link every library that `get_link_order` returns."""

    def get_link_order(self) -> list[Any]:
        """Return this library and all that it needs, each after all its callers."""
        return _sort_after_callers([self, *self._linking_libraries])

    def finalize(self) -> None:
        self._finalized = True


class _KernelLibrary(_Library):
    def add_ir_module(self, module: Any) -> None:
        # A wrapper only unboxes arguments, and for nested structs it is the longest function by far.
        for function in module.functions:
            if function.name.startswith("_ZN7cpython"):
                function.attributes.add("noinline")
                function.attributes.add("optnone")
        super().add_ir_module(module)

    def finalize(self) -> None:
        self._linking_libraries: list[Any] = _sort_after_callers(self._linking_libraries)
        super().finalize()


class KernelCompiler(Compiler):
    """numba's pipeline, linking each function that a kernel calls after all its callers."""

    def compile_extra(self, function: Any) -> Any:
        self.state.library = _KernelLibrary(self.state.targetctx.codegen(), function.__qualname__)
        self.state.library.enable_object_caching()
        return super().compile_extra(function)


def compile_to_ir(function: Any, argument_types: tuple[Any, ...], options: dict[str, Any]) -> Any:
    """Return numba's `CompileResult` for `function`, whose library is a `DeferredLibrary`."""
    flags = cpu_target.options.parse_as_flags(Flags(), options | {"nopython": True})
    flags.no_compile = True
    typing_context, target_context = cpu_target.typing_context, cpu_target.target_context
    library = DeferredLibrary(target_context.codegen(), function.__qualname__)
    return compile_extra(typing_context, target_context, function, argument_types, None, flags, {}, library)
