"""Vectors of 16 floats for Numba kernels, whose loops LLVM would not otherwise keep in registers.

LLVM lowers them to whatever the CPU has. Places are flat indices into C-ordered float32 arrays, and are not checked.
"""

import operator
from functools import partial
from math import prod
from typing import Any

import numpy as np
from llvmlite import ir
from numba import extending, njit, types
from numba.core import cgutils, codegen, config
from numba.extending import models, overload, register_model

LANES = 16
# Enough rows of sums to hide the latency of a multiply-add, and few enough to stay in registers.
ROWS = 8 if "+avx512f" in (config.CPU_FEATURES or codegen.get_host_cpu_features()) else 4  # type: ignore[attr-defined]

_VECTOR = ir.VectorType(ir.FloatType(), LANES)
_INTS = ir.VectorType(ir.IntType(32), LANES)
_FUSABLE = ("contract",)
# Callers leave out an intrinsic's first argument, which Numba's own annotation does not say.
intrinsic: Any = extending.intrinsic
inlined = njit(forceinline=True)


class _VectorType(types.Type):
    def __init__(self) -> None:
        super().__init__("float32x16")


@register_model(_VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: Any) -> None:
        super().__init__(manager, numba_type, _VECTOR)


_vector = _VectorType()


def aligned_empty(*shape: int, zeroed: bool = False) -> np.ndarray:
    """A float32 array that starts on a cache line, so that no vector straddles two."""
    size = prod(shape)
    spare = (np.zeros if zeroed else np.empty)(size + LANES, np.float32)
    first = -spare.__array_interface__["data"][0] // 4 % LANES
    return spare[first : first + size].reshape(shape)


def padded(array: np.ndarray, fill: float = 0.0) -> np.ndarray:
    """`array` as float32, with its last axis filled up to a whole number of vectors. It may be `array` itself."""
    if array.shape[-1] % LANES == 0:
        return np.ascontiguousarray(array, np.float32)
    out = np.full((*array.shape[:-1], array.shape[-1] + -array.shape[-1] % LANES), fill, np.float32)
    out[..., : array.shape[-1]] = array
    return out


def _floats(context: Any, builder: Any, array_type: Any, array: Any) -> Any:
    return context.make_array(array_type)(context, builder, array).data


def _place(builder: Any, floats: Any, at: Any) -> Any:
    return builder.bitcast(builder.gep(floats, [at]), _VECTOR.as_pointer())


def _repeated(builder: Any, value: Any) -> Any:
    first = builder.insert_element(ir.VectorType(value.type, LANES)(None), value, ir.IntType(32)(0))
    return builder.shuffle_vector(first, first, _INTS(None))


@intrinsic
def load(typing: Any, array: Any, at: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.load(_place(builder, _floats(context, builder, array, values[0]), values[1]), align=4)

    return _vector(array, types.intp), build


@intrinsic
def store(typing: Any, array: Any, at: Any, vector: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, values: Any) -> None:
        builder.store(values[2], _place(builder, _floats(context, builder, array, values[0]), values[1]), align=4)

    return types.void(array, types.intp, _vector), build


@intrinsic
def splat(typing: Any, value: Any) -> Any:
    return _vector(types.float32), lambda context, builder, signature, values: _repeated(builder, values[0])


@intrinsic
def select(typing: Any, gate: Any, vector: Any, otherwise: Any) -> Any:
    """`vector` in the lanes where `gate` is above zero."""

    def build(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.select(builder.fcmp_ordered(">", values[0], _VECTOR(None)), *values[1:])

    return _vector(_vector, _vector, _vector), build


@inlined
def where_positive(gate: Any, vector: Any) -> Any:
    return select(gate, vector, splat(0))


def _larger(builder: Any, left: Any, right: Any) -> Any:
    return builder.select(builder.fcmp_ordered(">", left, right), left, right)


def _across(builder: Any, vector: Any, combine: Any) -> Any:
    for distance in (8, 4, 2, 1):
        partners = _INTS([lane ^ distance for lane in range(LANES)])
        vector = combine(vector, builder.shuffle_vector(vector, vector, partners))
    return builder.extract_element(vector, ir.IntType(32)(0))


@intrinsic
def larger(typing: Any, left: Any, right: Any) -> Any:
    return _vector(_vector, _vector), lambda context, builder, signature, values: _larger(builder, *values)


@intrinsic
def total(typing: Any, vector: Any) -> Any:
    """The sum of the lanes."""
    return types.float32(_vector), lambda context, builder, signature, values: _across(builder, values[0], builder.fadd)


@intrinsic
def largest(typing: Any, vector: Any) -> Any:
    """The largest lane."""

    def build(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return _across(builder, values[0], partial(_larger, builder))

    return types.float32(_vector), build


@intrinsic
def lanes_above(typing: Any, left: Any, right: Any) -> Any:
    """A number whose bit n is set if lane n of `left` is above that of `right`."""

    def build(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.zext(builder.bitcast(builder.fcmp_ordered(">", *values), ir.IntType(LANES)), ir.IntType(64))

    return types.int64(_vector, _vector), build


@intrinsic
def first_lane(typing: Any, lanes: Any) -> Any:
    """The lowest bit that is set in a result of `lanes_above`."""
    return types.int64(types.int64), lambda _, builder, __, values: builder.cttz(values[0], cgutils.false_bit)


@intrinsic
def smaller(typing: Any, left: Any, right: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.select(builder.fcmp_ordered("<", *values), *values)

    return _vector(_vector, _vector), build


@intrinsic
def truncated(typing: Any, vector: Any) -> Any:
    return _vector(_vector), lambda _, builder, __, values: builder.sitofp(builder.fptosi(values[0], _INTS), _VECTOR)


def _define(operation: Any, instruction: str) -> None:
    @intrinsic
    def apply(typing: Any, left: Any, right: Any) -> Any:
        def build(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            return getattr(builder, instruction)(*values, flags=_FUSABLE)

        return _vector(_vector, _vector), build

    @overload(operation, strict=False)
    def choose(left: Any, right: Any) -> Any:
        if left == right == _vector:
            return lambda left, right: apply(left, right)


_define(operator.add, "fadd")
_define(operator.sub, "fsub")
_define(operator.mul, "fmul")


@intrinsic
def multiply_block(
    typing: Any, a: Any, a_walk: Any, b: Any, b_walk: Any, c: Any, c_walk: Any, count: Any, adds: Any
) -> Any:
    """A block of `ROWS` x `LANES` of c = a @ b, or with `adds` of c += a @ b, summed over `count` terms.

    `a_walk` is the first place, and the strides between rows and between terms. The other walks are the first place
    and the stride between rows.
    """

    def build(context: Any, builder: Any, signature: Any, values: Any) -> None:
        left, right, out = (_floats(context, builder, signature.args[n], values[n]) for n in (0, 2, 4))
        (a_at, a_row, a_term), (b_at, b_row), (c_at, c_row) = (
            cgutils.unpack_tuple(builder, values[n]) for n in (1, 3, 5)
        )

        def stepped(first: Any, stride: Any, steps: Any) -> Any:
            return builder.add(first, builder.mul(stride, steps))

        rows = [a_at.type(row) for row in range(ROWS)]
        sums = [cgutils.alloca_once_value(builder, _VECTOR(None)) for _ in rows]
        places = [_place(builder, out, stepped(c_at, c_row, row)) for row in rows]
        starts = [builder.gep(left, [stepped(a_at, a_row, row)]) for row in rows]
        with builder.if_then(values[7]):
            for own, place in zip(sums, places, strict=True):
                builder.store(builder.load(place, align=4), own)
        with cgutils.for_range(builder, values[6]) as loop:
            vector = builder.load(_place(builder, right, stepped(b_at, b_row, loop.index)), align=4)
            for own, start in zip(sums, starts, strict=True):
                factor = _repeated(builder, builder.load(builder.gep(start, [builder.mul(a_term, loop.index)])))
                product = builder.fmul(factor, vector, flags=_FUSABLE)
                builder.store(builder.fadd(builder.load(own), product, flags=_FUSABLE), own)
        for own, place in zip(sums, places, strict=True):
            builder.store(builder.load(own), place, align=4)

    three, two = types.UniTuple(types.intp, 3), types.UniTuple(types.intp, 2)
    return types.void(a, three, b, two, c, two, types.intp, types.boolean), build
