"""Explicit SIMD for numba: arithmetic on several floats at once.

LLVM will not vectorize a loop over five components, or one that calls `exp`. Here an index may be a
span of consecutive indices. Indexing with a span gives lanes, which work in ordinary arithmetic, so
one formula serves a number, a row against 8 components, and 32 rows against a component. LLVM maps the
lanes to whatever registers the processor has.
"""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba.core import cgutils, types
from numba.core.typing.templates import AbstractTemplate, infer_global
from numba.extending import intrinsic, lower_builtin, models, register_model

COMPONENT_WIDTH = 8
ROW_WIDTH = 32

_DOUBLE, _INT, _INT32 = ir.DoubleType(), ir.IntType(64), ir.IntType(32)


def allocate_aligned(*shape: int) -> np.ndarray:
    """Return zeros that start on a cache line, so that no span straddles two."""
    size = int(np.prod(shape))
    buffer = np.zeros(size + COMPONENT_WIDTH)
    start = -buffer.ctypes.data % 64 // 8
    return buffer[start : start + size].reshape(shape)


class _FixedWidthType(types.Type):
    def __init__(self, width: int) -> None:
        self.width = width
        super().__init__(f"{type(self).__name__}{width}")


class Lanes(_FixedWidthType):
    """A SIMD vector of float64."""


class Span(_FixedWidthType):
    """`width` consecutive indices, represented by the first."""


register_model(Lanes)(lambda dmm, t: models.PrimitiveModel(dmm, t, ir.VectorType(_DOUBLE, t.width)))
register_model(Span)(lambda dmm, t: models.PrimitiveModel(dmm, t, _INT))


def _shuffle(builder: Any, vector: Any, lane_indices: Any) -> Any:
    return builder.shuffle_vector(
        vector, vector, ir.Constant(ir.VectorType(_INT32, len(lane_indices)), list(lane_indices))
    )


def _broadcast(builder: Any, scalar: Any, width: int) -> Any:
    single = builder.insert_element(ir.Constant(ir.VectorType(scalar.type, 1), None), scalar, _INT32(0))
    return _shuffle(builder, single, [0] * width)


def _cast_to_lanes(context: Any, builder: Any, value: Any, value_type: Any, width: int) -> Any:
    if isinstance(value_type, Lanes):
        return value
    if isinstance(value_type, Span):
        start = _broadcast(builder, builder.sitofp(value, _DOUBLE), width)
        return builder.fadd(start, ir.Constant(start.type, [float(i) for i in range(width)]))
    return _broadcast(builder, context.cast(builder, value, value_type, types.float64), width)


def _register_typing(function: Any, typer: Callable[..., Any]) -> None:
    class Template(AbstractTemplate):
        def generic(self, args: Any, kws: Any) -> Any:
            result = typer(*args)
            return result(*map(types.unliteral, args)) if result else None

    infer_global(function)(Template)


def _create_lanewise_operation(emit: Callable[..., Any]) -> tuple[Callable[..., Any], Callable[..., Any]]:
    """Return the typer and the code generator of an operation on each lane, with numbers broadcast."""

    def typer(*args: Any) -> Any:
        return next((Lanes(arg.width) for arg in args if isinstance(arg, _FixedWidthType)), None)

    def codegen(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        pairs, width = zip(values, signature.args, strict=True), signature.return_type.width
        return emit(
            builder,
            *(_cast_to_lanes(context, builder, value, value_type, width) for value, value_type in pairs),
        )

    return typer, codegen


def _extend_operators() -> None:
    def create_arithmetic_emitter(name: str) -> Callable[..., Any]:
        return lambda builder, a, b: getattr(builder, name)(a, b, flags=["contract"])

    def create_comparison_emitter(symbol: str) -> Callable[..., Any]:
        return lambda builder, a, b: builder.uitofp(builder.fcmp_ordered(symbol, a, b), a.type)

    operations: dict[tuple[Any, ...], Callable[..., Any]] = {
        (operator.add, operator.iadd): create_arithmetic_emitter("fadd"),
        (operator.sub, operator.isub): create_arithmetic_emitter("fsub"),
        (operator.mul, operator.imul): create_arithmetic_emitter("fmul"),
        (operator.truediv,): create_arithmetic_emitter("fdiv"),
        (operator.lt,): create_comparison_emitter("<"),
        (operator.eq,): create_comparison_emitter("=="),
    }
    for functions, emit in operations.items():
        typer, codegen = _create_lanewise_operation(emit)
        for function in functions:
            _register_typing(function, typer)
            for pair in (
                (_FixedWidthType, _FixedWidthType),
                (_FixedWidthType, types.Number),
                (types.Number, _FixedWidthType),
            ):
                lower_builtin(function, *pair)(codegen)


_extend_operators()


def _define_lanewise_intrinsic(emit: Callable[..., Any], *args: Any) -> Any:
    typer, codegen = _create_lanewise_operation(emit)
    return typer(*args)(*args), codegen


def _select_larger(builder: Any, a: Any, b: Any) -> Any:
    return builder.select(builder.fcmp_ordered(">", a, b), a, b)


def _bitcast_to_integers(builder: Any, lanes: Any) -> tuple[Any, Callable[[int], Any]]:
    integers = ir.VectorType(_INT, lanes.type.count)
    return builder.bitcast(lanes, integers), lambda value: ir.Constant(integers, [value] * integers.count)


@intrinsic
def maximum(_: Any, a: Any, b: Any) -> Any:
    """The larger of each pair. Where `a` is NaN, `b`."""
    return _define_lanewise_intrinsic(_select_larger, a, b)


@intrinsic
def minimum(_: Any, a: Any, b: Any) -> Any:
    """The smaller of each pair."""
    return _define_lanewise_intrinsic(
        lambda builder, a, b: builder.select(builder.fcmp_ordered("<", a, b), a, b), a, b
    )


@intrinsic
def where(_: Any, condition: Any, a: Any, b: Any) -> Any:
    """Select by a comparison of lanes or spans, which gives 1 or 0 in each lane."""

    def emit(builder: Any, condition: Any, a: Any, b: Any) -> Any:
        return builder.select(builder.fcmp_ordered("!=", condition, ir.Constant(a.type, None)), a, b)

    return _define_lanewise_intrinsic(emit, condition, a, b)


@intrinsic
def binary_exponent(_: Any, x: Any) -> Any:
    """The integer e for which positive x / 2**e lies in [√½, √2)."""

    def emit(builder: Any, x: Any) -> Any:
        bits, constant = _bitcast_to_integers(builder, x)
        biased = builder.lshr(builder.add(bits, constant(0x00095F619980C433)), constant(52))
        shifted = builder.bitcast(builder.or_(biased, constant(0x4330000000000000)), x.type)
        return builder.fsub(shifted, ir.Constant(x.type, [2.0**52 + 1023] * x.type.count))

    return _define_lanewise_intrinsic(emit, x)


@intrinsic
def binary_mantissa(_: Any, x: Any) -> Any:
    """x / 2**binary_exponent(x)."""

    def emit(builder: Any, x: Any) -> Any:
        bits, constant = _bitcast_to_integers(builder, x)
        fraction = builder.and_(builder.add(bits, constant(0x00095F619980C433)), constant(2**52 - 1))
        return builder.bitcast(builder.add(fraction, constant(0x3FE6A09E667F3BCD)), x.type)

    return _define_lanewise_intrinsic(emit, x)


@intrinsic
def power_of_two(_: Any, shifted: Any) -> Any:
    """2**e, given e + 1.5 * 2**52, whose low bits hold e."""

    def emit(builder: Any, shifted: Any) -> Any:
        bits, constant = _bitcast_to_integers(builder, shifted)
        return builder.bitcast(builder.shl(builder.add(bits, constant(1023)), constant(52)), shifted.type)

    return _define_lanewise_intrinsic(emit, shifted)


def _define_reduction(combine: Callable[..., Any], lanes: Lanes) -> Any:
    def codegen(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        vector = values[0]
        while half := vector.type.count // 2:
            low, high = (_shuffle(builder, vector, range(start, start + half)) for start in (0, half))
            vector = combine(builder, low, high)
        return builder.extract_element(vector, _INT32(0))

    return types.float64(lanes), codegen


@intrinsic
def reduce_sum(_: Any, lanes: Any) -> Any:
    """The sum over the lanes."""
    return _define_reduction(lambda builder, a, b: builder.fadd(a, b), lanes)


@intrinsic
def reduce_max(_: Any, lanes: Any) -> Any:
    """The maximum over the lanes."""
    return _define_reduction(_select_larger, lanes)


@intrinsic
def make_component_index(_: Any, start: Any) -> Any:
    """The span of `COMPONENT_WIDTH` indices from `start`."""
    return Span(COMPONENT_WIDTH)(types.int64), lambda context, builder, signature, values: values[0]


@intrinsic
def make_row_index(_: Any, start: Any) -> Any:
    """The span of `ROW_WIDTH` indices from `start`."""
    return Span(ROW_WIDTH)(types.int64), lambda context, builder, signature, values: values[0]


@intrinsic
def broadcast_like(_: Any, value: Any, first: Any, second: Any) -> Any:
    """`value` in every lane if either index is a span, and otherwise `value` itself."""
    result = next((Lanes(index.width) for index in (first, second) if isinstance(index, Span)), types.float64)

    def codegen(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return _broadcast(builder, values[0], result.width) if isinstance(result, Lanes) else values[0]

    return result(types.float64, first, second), codegen


def _get_element_type(array: Any, index: Any) -> Any:
    return Lanes(index.width) if isinstance(index, Span) else array.dtype


def _get_pointer(context: Any, builder: Any, array: Any, value: Any, indices: Any, element: Any) -> Any:
    view = context.make_array(array)(context, builder, value)
    pointer = cgutils.get_item_pointer(context, builder, array, view, indices, wraparound=False)
    return builder.bitcast(pointer, context.get_value_type(element).as_pointer())


def _get_checked_pointer(
    context: Any, builder: Any, array: Any, value: Any, indices: Any, element: Any
) -> Any:
    """Like `_get_pointer`, but under NUMBA_BOUNDSCHECK=1 raise IndexError unless every lane is in bounds."""
    if context.enable_boundscheck:
        shape = cgutils.unpack_tuple(builder, context.make_array(array)(context, builder, value).shape)
        last_lane = builder.add(indices[-1], _INT(element.width - 1 if isinstance(element, Lanes) else 0))
        for index, size in (*zip(indices, shape, strict=True), (last_lane, shape[-1])):
            cgutils.do_boundscheck(context, builder, index, size)
    return _get_pointer(context, builder, array, value, indices, element)


def _load(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    pointer = _get_checked_pointer(
        context, builder, signature.args[0], values[0], values[1:], signature.return_type
    )
    return builder.load(pointer, align=8)


def _store(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    pointer = _get_checked_pointer(
        context, builder, signature.args[0], values[0], values[1:-1], signature.args[-1]
    )
    builder.store(values[-1], pointer, align=8)
    return context.get_dummy_value()


def _get_index_type(index: Any) -> Any:
    return index if isinstance(index, Span) else types.int64


_register_typing(operator.getitem, lambda array, index: isinstance(index, Span) and Lanes(index.width))
_register_typing(operator.setitem, lambda array, index, value: isinstance(index, Span) and types.none)
lower_builtin(operator.getitem, types.Array, Span)(_load)
lower_builtin(operator.setitem, types.Array, Span, Lanes)(_store)


@intrinsic
def load_element(_: Any, matrix: Any, row: Any, column: Any) -> Any:
    """``matrix[row, column]``, where `column` may be a span."""
    return _get_element_type(matrix, column)(matrix, types.int64, _get_index_type(column)), _load


@intrinsic
def store_element(_: Any, matrix: Any, row: Any, column: Any, value: Any) -> Any:
    """``matrix[row, column] = value``, where `column` may be a span. Lanes may also start at a number."""
    stored = value if isinstance(value, Lanes) else matrix.dtype
    return types.none(matrix, types.int64, _get_index_type(column), stored), _store


@intrinsic
def load_like(_: Any, matrix: Any, row: Any, like: Any) -> Any:
    """Read back what ``store_element(matrix, row, 0, value)`` stored, given any value of the same type."""

    def codegen(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return _load(context, builder, signature, [values[0], values[1], _INT(0)])

    return like(matrix, types.int64, like), codegen


@intrinsic
def load_coordinate(_: Any, points: Any, i: Any, j: Any) -> Any:
    """Coordinate j of point i. For a span of points, `points` must be a tile, with one point per column."""

    def codegen(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return _load(
            context, builder, signature, [values[0], *values[:0:-1]] if isinstance(i, Span) else values
        )

    return _get_element_type(points, i)(points, _get_index_type(i), types.int64), codegen


@intrinsic
def prefetch(_: Any, matrix: Any, row: Any) -> Any:
    """Start to fetch a row's first cache lines from memory."""

    def codegen(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        function_type = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, _INT32, _INT32, _INT32])
        function = cgutils.get_or_insert_function(builder.module, function_type, "llvm.prefetch.p0")
        for column in (0, COMPONENT_WIDTH):
            pointer = _get_pointer(context, builder, matrix, values[0], [values[1], _INT(column)], types.int8)
            builder.call(function, [pointer, _INT32(0), _INT32(3), _INT32(1)])
        return context.get_dummy_value()

    return types.none(matrix, types.int64), codegen
