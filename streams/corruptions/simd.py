"""The loop that every linear filter spends its time in, written as vector code.

numba would store the running sums after each tap; here they stay in registers. LLVM splits the vectors to fit
any CPU, and each lane adds its taps in order, so the result is the same on all of them.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from streams.corruptions.kernels import kernel

BLOCK = 64


@kernel
def weigh(
    inputs: np.ndarray, start: int, shifts: np.ndarray, weights: np.ndarray, out: np.ndarray, at: int, length: int
) -> None:
    """out[at + i] = Σ weights[k]·inputs[start + shifts[k] + i], in float32. Both arrays need a BLOCK to spare."""
    for i in range(0, length, BLOCK):
        weigh_block(inputs, start + i, shifts, weights, weights.size, out, at + i)


def _weigh_block(typing: Any, inputs: Any, start: Any, shifts: Any, weights: Any, taps: Any, out: Any, at: Any) -> Any:
    """`weigh` for one block and the first `taps` weights. The input is uint8 or float32."""
    floats, indices = types.float32[::1], types.intp[::1]
    vector = ir.VectorType(ir.FloatType(), BLOCK)

    def generate(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Any) -> None:
        inputs, start, shifts, weights, taps, out, at = (
            context.make_array(kind)(context, builder, value).data if isinstance(kind, types.Array) else value
            for kind, value in zip(signature.args, arguments, strict=True)
        )

        def block(array: ir.Value, index: ir.Value, kind: ir.VectorType = vector) -> ir.Value:
            return builder.bitcast(builder.gep(array, [index]), kind.as_pointer())

        stored = ir.VectorType(context.get_data_type(signature.args[0].dtype), BLOCK)
        total = cgutils.alloca_once_value(builder, vector(None))
        with cgutils.for_range(builder, taps) as tap:
            shift, weight = (builder.load(builder.gep(array, [tap.index])) for array in (shifts, weights))
            first = builder.insert_element(vector(None), weight, ir.IntType(32)(0))
            spread = builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), BLOCK)(None))
            values = builder.load(block(inputs, builder.add(start, shift), stored), align=1)
            values = values if stored == vector else builder.uitofp(values, vector)
            builder.store(builder.fadd(builder.load(total), builder.fmul(spread, values)), total)
        builder.store(builder.load(total), block(out, at), align=4)

    return types.void(inputs, types.intp, indices, floats, types.intp, floats, types.intp), generate


weigh_block: Any = intrinsic(_weigh_block)
