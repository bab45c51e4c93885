"""Call a separately compiled function through its address, which the first call resolves."""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba.core import cgutils


def emit_lazy_call(
    context: Any, builder: Any, signature: Any, args: Any, resolve_address: Callable[[], int]
) -> Any:
    """Emit the call. `resolve_address` is stored in the caller's machine code, so it must be picklable."""
    pointer_type = context.call_conv.get_function_type(signature.return_type, signature.args).as_pointer()
    address = cgutils.add_global_variable(
        builder.module, cgutils.voidptr_t, builder.module.get_unique_name("address")
    )
    address.linkage, address.initializer = "internal", cgutils.voidptr_t(None)
    # Threads that race here store the same value.
    with cgutils.if_unlikely(builder, cgutils.is_null(builder, builder.load(address))):
        resolved = builder.call(_define_resolver(context, builder.module, resolve_address), [])
        with cgutils.if_unlikely(builder, cgutils.is_null(builder, resolved)):
            context.call_conv.return_exc(builder)
        builder.store(resolved, address)
    callee = builder.bitcast(builder.load(address), pointer_type)
    status, result = context.call_conv.call_function(
        builder, callee, signature.return_type, signature.args, args
    )
    with cgutils.if_unlikely(builder, status.is_error):
        context.call_conv.return_status_propagate(builder, status)
    return result


def _define_resolver(context: Any, module: Any, resolve_address: Callable[[], int]) -> Any:
    """Return an LLVM function that calls `resolve_address`. It returns null if that raises an exception."""
    function = ir.Function(module, ir.FunctionType(cgutils.voidptr_t, []), module.get_unique_name("resolve"))
    function.linkage = "internal"
    function.attributes.add("noinline")
    builder = ir.IRBuilder(function.append_basic_block())
    api, address = (
        context.get_python_api(builder),
        cgutils.alloca_once(builder, cgutils.voidptr_t, zfill=True),
    )
    gil_state = api.gil_ensure()
    callback = api.unserialize(api.serialize_object(resolve_address))
    with builder.if_then(cgutils.is_not_null(builder, callback)):
        number = api.call_function_objargs(callback, [])
        with builder.if_then(cgutils.is_not_null(builder, number)):
            builder.store(api.long_as_voidptr(number), address)
            api.decref(number)
        api.decref(callback)
    api.gil_release(gil_state)
    builder.ret(builder.load(address))
    return function
