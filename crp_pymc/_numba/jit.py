"""The four ways in which this package compiles a function."""

from annotationlib import Format, get_annotations
from collections.abc import Callable
from functools import cache, partial
from typing import Any, cast

import numba
from numba.core import types
from numba.core.typing.templates import AbstractTemplate, infer_global
from numba.extending import lower_builtin

from crp_pymc._numba.cache import create_cache
from crp_pymc._numba.deferred_library import KernelCompiler, compile_to_ir
from crp_pymc._numba.lazy_call import emit_lazy_call

# Fused multiply-adds only: the other fast-math flags would break NaN and infinity, on which the kernels rely.
_OPTIONS = {"error_model": "numpy", "fastmath": {"contract"}, "no_cfunc_wrapper": True}

# Without numba's runtime a function cannot allocate, and pays nothing for reference counts.
_INNER_OPTIONS = _OPTIONS | {"_nrt": False, "no_cpython_wrapper": True}
_RETURN_TYPES: dict[Any, Any] = {
    None: types.none,
    bool: types.boolean,
    int: types.int64,
    float: types.float64,
}
_LAZY_DISPATCHERS: dict[str, Any] = {}


def kernel[F: Callable[..., Any]](function: F) -> F:
    """Compile a function that Python calls. It releases the GIL and is cached on disk."""
    return cast(F, _create_dispatcher(function, _OPTIONS | {"nogil": True}))


def inner[F: Callable[..., Any]](function: F) -> F:
    """Compile a function that only kernels call. It can neither allocate nor return an array."""
    return _register_linked(function, forceinline=False)


def inline[F: Callable[..., Any]](function: F) -> F:
    """Like `inner`, for a small function in a hot loop."""
    return _register_linked(function, forceinline=True)


def lazy[F: Callable[..., Any]](function: F) -> F:
    """Like `inner`, for a large function that several kernels share, or that many runs never reach.

    It is compiled and cached apart from its callers, when it is first called. Its return annotation must be
    None, bool, int or float.
    """
    name = f"{function.__module__}.{function.__qualname__}"
    return_type = _RETURN_TYPES[get_annotations(function, format=Format.FORWARDREF)["return"]]
    _LAZY_DISPATCHERS[name] = _create_dispatcher(function, _INNER_OPTIONS)

    def lower_call(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        resolve_address = partial(_resolve_address, name, return_type(*signature.args))
        return emit_lazy_call(context, builder, signature, args, resolve_address)

    return _register(function, lambda argument_types: return_type(*argument_types), lower_call)


def _resolve_address(name: str, signature: Any) -> int:
    dispatcher = _LAZY_DISPATCHERS[name]
    dispatcher.compile(signature)
    compiled = dispatcher.overloads[signature.args]
    return compiled.library.get_pointer_to_function(compiled.fndesc.llvm_func_name)


def _create_dispatcher(function: Callable[..., Any], options: dict[str, Any]) -> Any:
    dispatcher = numba.njit(pipeline_class=KernelCompiler, **options)(function)
    dispatcher._cache = create_cache(function)
    return dispatcher


def _register_linked[F: Callable[..., Any]](function: F, forceinline: bool) -> F:
    """Compile `function` once for each set of argument types, and link it into each caller.

    numba's own `register_jitable` compiles again for each caller's options and each literal argument.
    """
    options = _INNER_OPTIONS | {"forceinline": forceinline}
    compile_overload = cache(lambda argument_types: compile_to_ir(function, argument_types, options))

    def lower_call(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        compiled = compile_overload(tuple(signature.args))
        context.add_linking_libs(compiled.library.get_link_order())
        return context.call_internal(builder, compiled.fndesc, signature, args)

    return _register(function, lambda argument_types: compile_overload(argument_types).signature, lower_call)


def _register[F: Callable[..., Any]](
    function: F, get_signature: Callable[..., Any], lower_call: Callable[..., Any]
) -> F:
    """Make `function` callable from compiled code."""

    class Template(AbstractTemplate):
        key = function

        def generic(self, args: Any, kws: Any) -> Any:
            return get_signature(
                tuple(types.int64 if isinstance(arg, types.Integer) else types.unliteral(arg) for arg in args)
            )

    infer_global(function, types.Function(Template))
    lower_builtin(function, types.VarArg(types.Any))(lower_call)
    function.template = Template  # type: ignore[attr-defined]
    return function
