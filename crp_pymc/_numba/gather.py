"""A vectorized sum of table rows selected by index."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

GATHER_WIDTH = 16


@intrinsic
def sum_gathered_rows(typing_context: Any, steps: Any, starts: Any, labels: Any, totals: Any) -> Any:
    """Do ``totals[:GATHER_WIDTH] = steps[starts[:-1] + labels].sum(axis=0)`` in vector registers.

    numba would leave this short loop over lanes scalar, and it dominates the search for a point estimate.
    """

    def codegen(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        steps, starts, labels, totals = (
            context.make_array(array_type)(context, builder, value)
            for array_type, value in zip(signature.args, arguments, strict=True)
        )
        int32_vector, int64_vector = (ir.VectorType(ir.IntType(bits), GATHER_WIDTH) for bits in (32, 64))

        def check_bounds(index: Any, size: Any) -> None:
            if context.enable_boundscheck:
                cgutils.do_boundscheck(context, builder, index, size)

        width = labels.nitems.type(GATHER_WIDTH)
        check_bounds(width.type(GATHER_WIDTH - 1), totals.nitems)
        rows = builder.bitcast(steps.data, int32_vector.as_pointer())
        total = cgutils.alloca_once_value(builder, ir.Constant(int64_vector, None))
        with cgutils.for_range(builder, labels.nitems) as draw:
            check_bounds(draw.index, starts.nitems)
            start, label = (
                builder.zext(builder.load(builder.gep(array.data, [draw.index])), draw.index.type)
                for array in (starts, labels)
            )
            row_index = builder.add(start, label)
            check_bounds(row_index, builder.udiv(steps.nitems, width))
            row = builder.load(builder.gep(rows, [row_index]), align=4)
            builder.store(builder.add(builder.load(total), builder.zext(row, int64_vector)), total)
        builder.store(builder.load(total), builder.bitcast(totals.data, int64_vector.as_pointer()), align=8)

    return types.void(steps, starts, labels, totals), codegen
