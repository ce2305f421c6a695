"""A vector type for Numba, written as portable LLVM.

Numba widens scalar arithmetic to 64 bits, and its loop vectoriser will not hold an accumulator in
registers across rows. A `Vector` keeps its element type, and LLVM splits it into whatever
registers the CPU has. In arithmetic, a scalar takes the type of the vector beside it.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import binding, ir
from numba import config, types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable
from numba.np.arrayobj import populate_array

LANES = 16
_FEATURES = config.CPU_FEATURES
if _FEATURES is None:
    _FEATURES = "" if config.CPU_NAME else binding.get_host_cpu_features().flatten()
# The 32-bit numbers that fill a quarter of the vector registers, or an eighth with AVX-512.
WIDE = 64 if "+avx512f" in _FEATURES else 16

_INDEX = ir.IntType(32)


class Vector(types.Type):
    def __init__(self, dtype: Any, lanes: int) -> None:
        self.dtype, self.lanes = dtype, lanes
        super().__init__(f"Vector({dtype}, {lanes})")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        element = manager.lookup(vector.dtype).get_value_type()
        super().__init__(manager, vector, ir.VectorType(element, vector.lanes))


def _instruction(define: Callable[..., Any]) -> Any:
    """Register `define`, which maps argument types to a result type and an emitter."""
    return intrinsic(prefer_literal=True)(define)


def _shuffle(builder: Any, first: Any, second: Any, order: list[int]) -> Any:
    return builder.shuffle_vector(first, second, ir.VectorType(_INDEX, len(order))(order))


def _repeat(builder: Any, scalar: Any, lanes: int) -> Any:
    one = builder.insert_element(ir.VectorType(scalar.type, 1)(None), scalar, _INDEX(0))
    return _shuffle(builder, one, one, [0] * lanes)


def _as_vector(context: Any, builder: Any, value: Any, given: Any, vector: Vector) -> Any:
    if isinstance(given, Vector):
        return value
    return _repeat(builder, context.cast(builder, value, given, vector.dtype), vector.lanes)


def _call_llvm(builder: Any, name: str, vector: Any, result: Any, *args: Any) -> Any:
    element = "f32" if vector.element == ir.FloatType() else str(vector.element)
    signature = ir.FunctionType(result, [arg.type for arg in args])
    full_name = "llvm." + name.format(f"v{vector.count}{element}")
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, full_name), args)


def _define_operator(operations: list[Any], for_floats: str, for_integers: str) -> None:
    compares = not for_floats.isalpha()

    def typer(left: Any, right: Any) -> Vector | None:
        vectors = {side for side in (left, right) if isinstance(side, Vector)}
        if len(vectors) != 1:
            return None
        vector = vectors.pop()
        return Vector(types.boolean, vector.lanes) if compares else vector

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        vector = next(side for side in signature.args if isinstance(side, Vector))
        sides = [
            _as_vector(context, builder, value, given, vector)
            for value, given in zip(args, signature.args, strict=True)
        ]
        if not isinstance(vector.dtype, types.Float):
            if compares:
                return builder.icmp_signed(for_integers, *sides)
            return getattr(builder, for_integers)(*sides)
        if compares:
            return builder.fcmp_ordered(for_floats, *sides)
        return getattr(builder, for_floats)(*sides, flags=["contract"])

    for operation in operations:
        type_callable(operation)(lambda _: typer)
        for sides in [(Vector, Vector), (Vector, types.Number), (types.Number, Vector)]:
            lower_builtin(operation, *sides)(emit)


_define_operator([operator.add, operator.iadd], "fadd", "add")
_define_operator([operator.sub, operator.isub], "fsub", "sub")
_define_operator([operator.mul, operator.imul], "fmul", "mul")
_define_operator([operator.truediv], "fdiv", "sdiv")
_define_operator([operator.xor, operator.ixor], "xor", "xor")
_define_operator([operator.or_], "or", "or_")
_define_operator([operator.lshift], "shl", "shl")
_define_operator([operator.rshift], "lshr", "lshr")
_define_operator([operator.lt], "<", "<")
_define_operator([operator.gt], ">", ">")


def _address(context: Any, builder: Any, signature: Any, args: Any, vector: Any) -> Any:
    """The address of `array[index]`, the first two arguments, as a pointer to `vector`."""
    array_type, index_type = signature.args[:2]
    array = context.make_array(array_type)(context, builder, args[0])
    if isinstance(index_type, types.BaseTuple):
        given = list(zip(cgutils.unpack_tuple(builder, args[1]), index_type, strict=True))
    else:
        given = [(args[1], index_type)]
    index = [context.cast(builder, value, kind, types.intp) for value, kind in given]
    pointer = cgutils.get_item_pointer(context, builder, array_type, array, index)
    return builder.bitcast(pointer, vector.as_pointer())


def _is_whole(builder: Any, count: Any, vector: Any) -> Any:
    """Before AVX-512, masked loads and stores are many times slower than plain ones."""
    return builder.icmp_signed(">=", count, count.type(vector.count))


def _first_lanes(builder: Any, count: Any, lanes: int) -> Any:
    numbers = ir.VectorType(_INDEX, lanes)(list(range(lanes)))
    return builder.icmp_signed("<", numbers, _repeat(builder, builder.trunc(count, _INDEX), lanes))


@_instruction
def load(_: Any, array: Any, index: Any, lanes: Any) -> Any:
    """The `lanes` numbers that start at `array[index]`."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        vector = context.get_value_type(signature.return_type)
        return builder.load(_address(context, builder, signature, args, vector), align=1)

    return Vector(array.dtype, lanes.literal_value)(array, index, lanes), emit


@_instruction
def load_first(_: Any, array: Any, index: Any, lanes: Any, count: Any) -> Any:
    """As `load`, but reads at most `count` numbers and leaves the other lanes zero."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        vector = context.get_value_type(signature.return_type)
        pointer = _address(context, builder, signature, args, vector)
        result = cgutils.alloca_once(builder, vector)
        with builder.if_else(_is_whole(builder, args[3], vector), likely=True) as (whole, part):
            with whole:
                builder.store(builder.load(pointer, align=1), result)
            with part:
                mask = _first_lanes(builder, args[3], vector.count)
                operands = pointer, _INDEX(1), mask, vector(None)
                loaded = _call_llvm(builder, "masked.load.{}.p0", vector, vector, *operands)
                builder.store(loaded, result)
        return builder.load(result)

    return Vector(array.dtype, lanes.literal_value)(array, index, lanes, types.int64), emit


@_instruction
def load_each(_: Any, array: Any, places: Any) -> Any:
    """`array[places]`, for a contiguous array of one axis."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        data = context.make_array(array)(context, builder, args[0]).data
        result = context.get_value_type(signature.return_type)(None)
        for lane in map(_INDEX, range(places.lanes)):
            value = builder.load(builder.gep(data, [builder.extract_element(args[1], lane)]))
            result = builder.insert_element(result, value, lane)
        return result

    return Vector(array.dtype, places.lanes)(array, places), emit


@_instruction
def store(_: Any, array: Any, index: Any, vector: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        builder.store(args[2], _address(context, builder, signature, args, args[2].type), align=1)

    return types.void(array, index, Vector(array.dtype, vector.lanes)), emit


@_instruction
def store_first(_: Any, array: Any, index: Any, vector: Any, count: Any) -> Any:
    """As `store`, but writes at most `count` numbers."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        kind = args[2].type
        pointer = _address(context, builder, signature, args, kind)
        with builder.if_else(_is_whole(builder, args[3], kind), likely=True) as (whole, part):
            with whole:
                builder.store(args[2], pointer, align=1)
            with part:
                operands = args[2], pointer, _INDEX(1), _first_lanes(builder, args[3], kind.count)
                _call_llvm(builder, "masked.store.{}.p0", kind, ir.VoidType(), *operands)

    return types.void(array, index, Vector(array.dtype, vector.lanes), types.int64), emit


@_instruction
def prefetch(_: Any, array: Any, index: Any, to_write: Any) -> Any:
    """Ask for the cache line of `array[index]`, which need not exist."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        pointer = _address(context, builder, signature, args, ir.IntType(8))
        operands = [pointer, _INDEX(to_write.literal_value), _INDEX(3), _INDEX(1)]
        kind = ir.FunctionType(ir.VoidType(), [operand.type for operand in operands])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(function, operands)

    return types.void(array, index, to_write), emit


@_instruction
def zeros(_: Any, lanes: Any, dtype: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return context.get_value_type(signature.return_type)(None)

    return Vector(dtype.dtype, lanes.literal_value)(lanes, dtype), emit


@_instruction
def convert(_: Any, vector: Any, dtype: Any) -> Any:
    """Signed integers as floats, or as integers of another width."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        target = context.get_value_type(signature.return_type)
        if isinstance(dtype.dtype, types.Float):
            return builder.sitofp(args[0], target)
        widens = dtype.dtype.bitwidth > vector.dtype.bitwidth
        return (builder.sext if widens else builder.trunc)(args[0], target)

    return Vector(dtype.dtype, vector.lanes)(vector, dtype), emit


@_instruction
def reinterpret(_: Any, vector: Any, dtype: Any) -> Any:
    """The same bits, read as another type."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.bitcast(args[0], context.get_value_type(signature.return_type))

    lanes = vector.lanes * vector.dtype.bitwidth // dtype.dtype.bitwidth
    return Vector(dtype.dtype, lanes)(vector, dtype), emit


@_instruction
def add_pair_products(_: Any, sums: Any, vector: Any, scalar: Any) -> Any:
    """As `add_product`, but each 32 bits of the factors are a pair of signed integers."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        halves, wide = (ir.VectorType(ir.IntType(bits), 2 * vector.lanes) for bits in (16, 32))
        sides = args[1], _repeat(builder, args[2], vector.lanes)
        terms = builder.mul(*(builder.sext(builder.bitcast(side, halves), wide) for side in sides))
        orders = (list(range(first, wide.count, 2)) for first in (0, 1))
        pairs = builder.add(*(_shuffle(builder, terms, terms, order) for order in orders))
        return builder.add(args[0], pairs)

    return sums(sums, vector, scalar), emit


@_instruction
def where(_: Any, mask: Any, chosen: Any, otherwise: Any) -> Any:
    """Choose lane by lane. Two scalars give floats."""
    vectors = [side for side in (chosen, otherwise) if isinstance(side, Vector)]
    result = vectors[0] if vectors else Vector(types.float32, mask.lanes)

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        first = _as_vector(context, builder, args[1], chosen, result)
        second = _as_vector(context, builder, args[2], otherwise, result)
        return builder.select(args[0], first, second)

    return result(mask, chosen, otherwise), emit


def _elementwise(name: str) -> Any:
    def define(_: Any, vector: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            return _call_llvm(builder, name + ".{}", args[0].type, args[0].type, args[0])

        return vector(vector), emit

    return _instruction(define)


absolute = _elementwise("fabs")
square_root = _elementwise("sqrt")


@_instruction
def add_product(_: Any, sums: Any, vector: Any, factor: Any) -> Any:
    """`sums + vector * factor`, rounded in the same way wherever it stands."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        factors, kind = _as_vector(context, builder, args[2], factor, sums), args[0].type
        return _call_llvm(builder, "fmuladd.{}", kind, kind, args[1], factors, args[0])

    return sums(sums, vector, factor), emit


def _reduction(combine: Callable[[Any, Any, Any], Any]) -> Any:
    """Combines the lanes pairwise, in a fixed order."""

    def define(_: Any, vector: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            value = args[0]
            while (half := value.type.count // 2) > 0:
                low = _shuffle(builder, value, value, list(range(half)))
                high = _shuffle(builder, value, value, list(range(half, 2 * half)))
                value = combine(builder, low, high)
            return builder.extract_element(value, _INDEX(0))

        return vector.dtype(vector), emit

    return _instruction(define)


total = _reduction(lambda builder, a, b: builder.fadd(a, b))
largest = _reduction(lambda builder, a, b: builder.select(builder.fcmp_ordered(">", a, b), a, b))


@_instruction
def running_total(_: Any, vector: Any) -> Any:
    """Each lane plus all the lanes before it."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        value, lanes = args[0], vector.lanes
        for shift in (2**n for n in range(lanes.bit_length() - 1)):
            order = [lane - shift if lane >= shift else lanes for lane in range(lanes)]
            value = builder.fadd(value, _shuffle(builder, value, value.type(None), order))
        return value

    return vector(vector), emit


@_instruction
def to_bits(_: Any, mask: Any) -> Any:
    """A comparison's result as an integer, with lane 0 in the lowest bit."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        bits = builder.bitcast(args[0], ir.IntType(mask.lanes))
        return builder.zext(bits, ir.IntType(64))

    return types.int64(mask), emit


@_instruction
def from_bits(_: Any, bits: Any) -> Any:
    """The inverse of `to_bits`, for the lowest `LANES` bits."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        low = builder.trunc(args[0], ir.IntType(LANES))
        return builder.bitcast(low, ir.VectorType(ir.IntType(1), LANES))

    return Vector(types.boolean, LANES)(types.int64), emit


@_instruction
def lowest_bit(_: Any, bits: Any) -> Any:
    """The place of the lowest set bit. `bits` must not be zero."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.cttz(args[0], ir.IntType(1)(1))

    return types.int64(types.int64), emit


@_instruction
def count_bits(_: Any, bits: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.ctpop(args[0])

    return types.int64(types.int64), emit


def _transposed(builder: Any, tile: list[Any], group: int) -> list[Any]:
    """Shuffles are cheap within each `group` of lanes, and between whole groups."""
    half = group // 2
    firsts = [start + lane for start in range(0, LANES, group) for lane in range(half)]
    weave = [lane + side for lane in firsts for side in (0, LANES)]
    for _ in range(group.bit_length() - 1):
        tile = [
            _shuffle(builder, tile[row], tile[row + half], [lane + shift for lane in weave])
            for row in firsts
            for shift in (0, half)
        ]
    while group < LANES:
        low = [lane - group + LANES if lane & group else lane for lane in range(LANES)]
        orders = low, [lane + group for lane in low]
        tile = [
            _shuffle(builder, tile[row & ~group], tile[row | group], orders[row // group % 2])
            for row in range(LANES)
        ]
        group *= 2
    return tile


@_instruction
def transpose_tile(_: Any, source: Any, corner: Any, target: Any, target_corner: Any) -> Any:
    """Copy the `LANES` x `LANES` tile at `source[corner]`, transposed, to `target[target_corner]`.

    Both arrays must be contiguous along their rows.
    """

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        vector = context.get_value_type(Vector(source.dtype, LANES))

        def rows(first: int) -> list[Any]:
            part = types.void(*signature.args[first : first + 2])
            start = _address(context, builder, part, args[first : first + 2], vector)
            array = context.make_array(part.args[0])(context, builder, args[first])
            stride = builder.extract_value(array.strides, 0)
            offsets = [builder.mul(stride, stride.type(row)) for row in range(LANES)]
            return [cgutils.pointer_add(builder, start, offset) for offset in offsets]

        tile = [builder.load(row, align=1) for row in rows(0)]
        tile = _transposed(builder, tile, 128 // source.dtype.bitwidth)
        for value, row in zip(tile, rows(2), strict=True):
            builder.store(value, row, align=1)

    return types.void(source, corner, target, target_corner), emit


def _matrix(context: Any, builder: Any, array_type: Any, data: Any, shape: list[Any]) -> Any:
    size = context.get_abi_sizeof(context.get_data_type(array_type.dtype))
    size = context.get_constant(types.intp, size)
    array = context.make_array(array_type)(context, builder)
    populate_array(array, data, shape, [builder.mul(shape[1], size), size], size, meminfo=None)
    return array._getvalue()


@_instruction
def as_matrix(_: Any, array: Any, start: Any, n_rows: Any, n_columns: Any) -> Any:
    """A contiguous array, from its number `start` on, as a matrix."""
    array_type = types.Array(array.dtype, 2, "C")

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        data = context.make_array(array)(context, builder, args[0]).data
        return _matrix(context, builder, array_type, builder.gep(data, [args[1]]), args[2:])

    return array_type(array, types.int64, types.int64, types.int64), emit


@_instruction
def scratch(_: Any, n_rows: Any, n_columns: Any, dtype: Any) -> Any:
    """An uninitialised, aligned matrix on the stack. Its sizes must be constants."""
    shape = n_rows.literal_value, n_columns.literal_value
    array_type = types.Array(dtype.dtype, 2, "C")

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        element = context.get_data_type(dtype.dtype)
        with builder.goto_entry_block():
            data = builder.alloca(element, shape[0] * shape[1])
            data.align = 64
        extent = [context.get_constant(types.intp, number) for number in shape]
        return _matrix(context, builder, array_type, data, extent)

    return array_type(n_rows, n_columns, dtype), emit
