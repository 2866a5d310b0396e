"""Reading a volume at 16 scattered places at once, for kernels that work on the vectors of `runtime.simd`.

The places pass through memory: a CPU loads them from there faster than it takes them out of a vector.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from anatomark.runtime.simd import LANES, intrinsic

_WORD = ir.IntType(32)
_WORDS = ir.VectorType(_WORD, LANES)


@intrinsic
def store_places(typing: Any, places: Any, at: Any, array: Any, i: Any, j: Any, k: Any) -> Any:
    """Write each lane's index [i, j, k] into a 3D array as a flat one, into the uint32 `places` from `at` on."""

    def build(context: Any, builder: Any, signature: Any, values: Any) -> None:
        shape = cgutils.unpack_tuple(builder, context.make_array(array)(context, builder, values[2]).shape)
        index = builder.fptosi(values[3], _WORDS)
        for size, further in zip(shape[1:], values[4:], strict=True):
            first = builder.insert_element(_WORDS(None), builder.trunc(size, _WORD), _WORD(0))
            index = builder.mul(index, builder.shuffle_vector(first, first, _WORDS(None)))
            index = builder.add(index, builder.fptosi(further, _WORDS))
        target = builder.gep(context.make_array(places)(context, builder, values[0]).data, [values[1]])
        builder.store(index, builder.bitcast(target, _WORDS.as_pointer()), align=4)

    return types.void(places, types.intp, array, i, j, k), build


@intrinsic
def between(typing: Any, array: Any, places: Any, at: Any, shift: Any, share: Any) -> Any:
    """In an array of bytes or floats, the values `share` of the way from `places[at + lane] + shift` to the next."""

    def build(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        start = builder.gep(context.make_array(array)(context, builder, values[0]).data, [values[3]])
        indices = builder.gep(context.make_array(places)(context, builder, values[1]).data, [values[2]])
        bits, floats = array.dtype.bitwidth, values[4].type
        pairs = ir.VectorType(ir.IntType(2 * bits), LANES)(None)
        for lane in map(_WORD, range(LANES)):
            place = builder.gep(start, [builder.zext(builder.load(builder.gep(indices, [lane])), ir.IntType(64))])
            pair = builder.load(builder.bitcast(place, ir.IntType(2 * bits).as_pointer()), align=1)
            pairs = builder.insert_element(pairs, pair, lane)
        if bits == 8:
            words = builder.zext(pairs, _WORDS)
            halves = builder.and_(words, _WORDS(255)), builder.lshr(words, _WORDS(8))
            first, second = (builder.sitofp(half, floats) for half in halves)
        else:
            both = builder.bitcast(pairs, ir.VectorType(floats.element, 2 * LANES))
            first, second = (builder.shuffle_vector(both, both, _WORDS([*range(n, 2 * LANES, 2)])) for n in range(2))
        step = builder.fmul(values[4], builder.fsub(second, first), flags=("contract",))
        return builder.fadd(first, step, flags=("contract",))

    return share(array, places, types.intp, types.intp, share), build
