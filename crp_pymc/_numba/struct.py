"""Dataclasses that kernels can use as objects, with attributes and methods.

numba cannot cache a jitclass, and it copies a NamedTuple's every array descriptor at each call. A
`Struct` reaches a kernel as one pointer. Its scalar fields are written back when the kernel returns.
"""

from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any

import numba
import numpy as np
from numba.core import cgutils, types
from numba.core.imputils import impl_ret_borrowed
from numba.core.typing.templates import AbstractTemplate, AttributeTemplate, infer_getattr, signature
from numba.extending import (
    NativeValue,
    lower_getattr_generic,
    lower_setattr_generic,
    models,
    register_model,
    typeof_impl,
    unbox,
)

_SCALAR_TYPES: dict[Any, Any] = {int: types.int64, float: types.float64, bool: types.boolean}
_STRUCT_TYPES: dict[tuple[Any, ...], StructType] = {}


@dataclass(eq=False)
class Struct:
    """The base of the kernels' data. Write into a field's array; never replace it with another."""

    @cached_property
    def _numba_type_(self) -> StructType:
        # A PyMC step builds its structs at every draw, and `numba.typeof` would take longer than its sweeps.
        values = {f.name: getattr(self, f.name) for f in fields(self) if f.type not in _SCALAR_TYPES}
        key = type(self), *map(_get_type_key, values.values())
        if key not in _STRUCT_TYPES:
            members = {
                f.name: _SCALAR_TYPES.get(f.type) or numba.typeof(values[f.name]) for f in fields(self)
            }
            _STRUCT_TYPES[key] = StructType(type(self), members)
        return _STRUCT_TYPES[key]


def _get_type_key(value: Any) -> Any:
    """Return a quickly hashed key that determines the numba type of `value`."""
    if isinstance(value, np.ndarray):
        return value.dtype, value.ndim, value.flags.num
    return (value._numba_type_ if isinstance(value, Struct) else numba.typeof(value))._code


class StructType(types.Type):
    """numba's view of a `Struct`."""

    def __init__(self, cls: type, members: dict[str, Any]) -> None:
        self.cls, self.members = cls, members
        nested_names = [member.name for member in members.values() if isinstance(member, StructType)]
        super().__init__(f"{cls.__name__}[{','.join(nested_names)}]")

    @property
    def key(self) -> Any:
        return self.cls, tuple(self.members.items())


typeof_impl.register(Struct)(lambda value, context: value._numba_type_)
register_model(StructType)(models.OpaqueModel)


def _get_layout(context: Any, struct: StructType) -> Any:
    return context.get_value_type(types.Tuple(list(struct.members.values())))


def _get_field_pointer(context: Any, builder: Any, struct: StructType, value: Any, name: str) -> Any:
    record = builder.bitcast(value, _get_layout(context, struct).as_pointer())
    return cgutils.gep_inbounds(builder, record, 0, list(struct.members).index(name))


@infer_getattr
class _Attributes(AttributeTemplate):
    key = StructType

    def generic_resolve(self, struct: StructType, name: str) -> Any:
        if name in struct.members:
            return struct.members[name]
        method = getattr(struct.cls, name)

        class Method(AbstractTemplate):
            key = method

            def generic(self, args: Any, kws: Any) -> Any:
                call = method.template.generic(self, (struct, *args), kws)
                return signature(call.return_type, *call.args[1:], recvr=struct)

        return types.BoundFunction(Method, struct)


@lower_getattr_generic(StructType)
def _lower_getattr(context: Any, builder: Any, struct: StructType, value: Any, name: str) -> Any:
    member = struct.members[name]
    field = builder.load(_get_field_pointer(context, builder, struct, value, name))
    if member not in _SCALAR_TYPES.values():
        field.set_metadata("invariant.load", builder.module.add_metadata([]))
    return impl_ret_borrowed(context, builder, member, field)


@lower_setattr_generic(StructType)
def _lower_setattr(context: Any, builder: Any, signature: Any, args: Any, name: str) -> None:
    struct, value_type = signature.args
    if struct.members[name] not in _SCALAR_TYPES.values():
        raise TypeError(f"A kernel can assign only to a scalar field, and {name!r} is not one.")
    number = context.cast(builder, args[1], value_type, struct.members[name])
    builder.store(number, _get_field_pointer(context, builder, struct, args[0], name))


@unbox(StructType)
def _unbox(struct: StructType, obj: Any, c: Any) -> NativeValue:
    record = c.builder.bitcast(
        cgutils.alloca_once(c.builder, _get_layout(c.context, struct)), cgutils.voidptr_t
    )
    pointers = {
        name: _get_field_pointer(c.context, c.builder, struct, record, name) for name in struct.members
    }
    attributes = c.pyapi.object_getattr_string(obj, "__dict__")
    natives, failed = {}, cgutils.false_bit
    for name, member in struct.members.items():
        natives[name] = c.unbox(member, c.pyapi.dict_getitem_string(attributes, name))
        c.builder.store(natives[name].value, pointers[name])
        failed = c.builder.or_(failed, natives[name].is_error)

    def write_back() -> None:
        for name, member in struct.members.items():
            if member in _SCALAR_TYPES.values():
                number = c.pyapi.from_native_value(member, c.builder.load(pointers[name]))
                c.pyapi.dict_setitem_string(attributes, name, number)
                c.pyapi.decref(number)
            elif natives[name].cleanup:
                natives[name].cleanup()
            c.context.nrt.decref(c.builder, member, natives[name].value)
        c.pyapi.decref(attributes)

    return NativeValue(record, is_error=failed, cleanup=write_back)
