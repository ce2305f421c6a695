"""Arithmetic on the lanes of vectors, and on their masks as bits."""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types

from boltzkit.kernels.simd.vector import (
    INDEX,
    LANES,
    Vector,
    as_vector,
    call_llvm,
    instruction,
    repeat,
    shuffle,
)


@instruction
def zeros(_: Any, lanes: Any, dtype: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return context.get_value_type(signature.return_type)(None)

    return Vector(dtype.dtype, lanes.literal_value)(lanes, dtype), emit


@instruction
def convert(_: Any, vector: Any, dtype: Any) -> Any:
    """Signed integers as floats, or as integers of another width."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        target = context.get_value_type(signature.return_type)
        if isinstance(dtype.dtype, types.Float):
            return builder.sitofp(args[0], target)
        widens = dtype.dtype.bitwidth > vector.dtype.bitwidth
        return (builder.sext if widens else builder.trunc)(args[0], target)

    return Vector(dtype.dtype, vector.lanes)(vector, dtype), emit


@instruction
def reinterpret(_: Any, vector: Any, dtype: Any) -> Any:
    """The same bits, read as another type."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.bitcast(args[0], context.get_value_type(signature.return_type))

    lanes = vector.lanes * vector.dtype.bitwidth // dtype.dtype.bitwidth
    return Vector(dtype.dtype, lanes)(vector, dtype), emit


@instruction
def add_pair_products(_: Any, sums: Any, vector: Any, scalar: Any) -> Any:
    """As `add_product`, but each 32 bits of the factors are a pair of signed integers."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        halves, wide = (ir.VectorType(ir.IntType(bits), 2 * vector.lanes) for bits in (16, 32))
        sides = args[1], repeat(builder, args[2], vector.lanes)
        terms = builder.mul(*(builder.sext(builder.bitcast(side, halves), wide) for side in sides))
        orders = (list(range(first, wide.count, 2)) for first in (0, 1))
        pairs = builder.add(*(shuffle(builder, terms, terms, order) for order in orders))
        return builder.add(args[0], pairs)

    return sums(sums, vector, scalar), emit


@instruction
def where(_: Any, mask: Any, chosen: Any, otherwise: Any) -> Any:
    """Choose lane by lane. Two scalars give floats."""
    vectors = [side for side in (chosen, otherwise) if isinstance(side, Vector)]
    result = vectors[0] if vectors else Vector(types.float32, mask.lanes)

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        first = as_vector(context, builder, args[1], chosen, result)
        second = as_vector(context, builder, args[2], otherwise, result)
        return builder.select(args[0], first, second)

    return result(mask, chosen, otherwise), emit


def _elementwise(name: str) -> Any:
    def define(_: Any, vector: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            return call_llvm(builder, name + ".{}", args[0].type, args[0].type, args[0])

        return vector(vector), emit

    return instruction(define)


absolute = _elementwise("fabs")
square_root = _elementwise("sqrt")


@instruction
def add_product(_: Any, sums: Any, vector: Any, factor: Any) -> Any:
    """`sums + vector * factor`, rounded in the same way wherever it stands."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        factors, kind = as_vector(context, builder, args[2], factor, sums), args[0].type
        return call_llvm(builder, "fmuladd.{}", kind, kind, args[1], factors, args[0])

    return sums(sums, vector, factor), emit


def _reduction(combine: Callable[[Any, Any, Any], Any]) -> Any:
    """Combines the lanes pairwise, in a fixed order."""

    def define(_: Any, vector: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            value = args[0]
            while (half := value.type.count // 2) > 0:
                low = shuffle(builder, value, value, list(range(half)))
                high = shuffle(builder, value, value, list(range(half, 2 * half)))
                value = combine(builder, low, high)
            return builder.extract_element(value, INDEX(0))

        return vector.dtype(vector), emit

    return instruction(define)


total = _reduction(lambda builder, a, b: builder.fadd(a, b))
largest = _reduction(lambda builder, a, b: builder.select(builder.fcmp_ordered(">", a, b), a, b))


@instruction
def running_total(_: Any, vector: Any) -> Any:
    """Each lane plus all the lanes before it."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        value, lanes = args[0], vector.lanes
        for shift in (2**n for n in range(lanes.bit_length() - 1)):
            order = [lane - shift if lane >= shift else lanes for lane in range(lanes)]
            value = builder.fadd(value, shuffle(builder, value, value.type(None), order))
        return value

    return vector(vector), emit


@instruction
def to_bits(_: Any, mask: Any) -> Any:
    """A comparison's result as an integer, with lane 0 in the lowest bit."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        bits = builder.bitcast(args[0], ir.IntType(mask.lanes))
        return builder.zext(bits, ir.IntType(64))

    return types.int64(mask), emit


@instruction
def from_bits(_: Any, bits: Any) -> Any:
    """The inverse of `to_bits`, for the lowest `LANES` bits."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        low = builder.trunc(args[0], ir.IntType(LANES))
        return builder.bitcast(low, ir.VectorType(ir.IntType(1), LANES))

    return Vector(types.boolean, LANES)(types.int64), emit


@instruction
def lowest_bit(_: Any, bits: Any) -> Any:
    """The place of the lowest set bit. `bits` must not be zero."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.cttz(args[0], ir.IntType(1)(1))

    return types.int64(types.int64), emit


@instruction
def count_bits(_: Any, bits: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.ctpop(args[0])

    return types.int64(types.int64), emit
