"""Vectors to and from arrays, and views of memory."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.np.arrayobj import populate_array

from boltzkit.kernels.simd.vector import (
    INDEX,
    LANES,
    Vector,
    call_llvm,
    instruction,
    repeat,
    shuffle,
)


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
    numbers = ir.VectorType(INDEX, lanes)(list(range(lanes)))
    return builder.icmp_signed("<", numbers, repeat(builder, builder.trunc(count, INDEX), lanes))


@instruction
def load(_: Any, array: Any, index: Any, lanes: Any) -> Any:
    """The `lanes` numbers that start at `array[index]`."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        vector = context.get_value_type(signature.return_type)
        return builder.load(_address(context, builder, signature, args, vector), align=1)

    return Vector(array.dtype, lanes.literal_value)(array, index, lanes), emit


@instruction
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
                operands = pointer, INDEX(1), mask, vector(None)
                loaded = call_llvm(builder, "masked.load.{}.p0", vector, vector, *operands)
                builder.store(loaded, result)
        return builder.load(result)

    return Vector(array.dtype, lanes.literal_value)(array, index, lanes, types.int64), emit


@instruction
def load_each(_: Any, array: Any, places: Any) -> Any:
    """`array[places]`, for a contiguous array of one axis."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        data = context.make_array(array)(context, builder, args[0]).data
        result = context.get_value_type(signature.return_type)(None)
        for lane in map(INDEX, range(places.lanes)):
            value = builder.load(builder.gep(data, [builder.extract_element(args[1], lane)]))
            result = builder.insert_element(result, value, lane)
        return result

    return Vector(array.dtype, places.lanes)(array, places), emit


@instruction
def store(_: Any, array: Any, index: Any, vector: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        builder.store(args[2], _address(context, builder, signature, args, args[2].type), align=1)

    return types.void(array, index, Vector(array.dtype, vector.lanes)), emit


@instruction
def store_first(_: Any, array: Any, index: Any, vector: Any, count: Any) -> Any:
    """As `store`, but writes at most `count` numbers."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        kind = args[2].type
        pointer = _address(context, builder, signature, args, kind)
        with builder.if_else(_is_whole(builder, args[3], kind), likely=True) as (whole, part):
            with whole:
                builder.store(args[2], pointer, align=1)
            with part:
                operands = args[2], pointer, INDEX(1), _first_lanes(builder, args[3], kind.count)
                call_llvm(builder, "masked.store.{}.p0", kind, ir.VoidType(), *operands)

    return types.void(array, index, Vector(array.dtype, vector.lanes), types.int64), emit


@instruction
def prefetch(_: Any, array: Any, index: Any, to_write: Any) -> Any:
    """Ask for the cache line of `array[index]`, which need not exist."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        pointer = _address(context, builder, signature, args, ir.IntType(8))
        operands = [pointer, INDEX(to_write.literal_value), INDEX(3), INDEX(1)]
        kind = ir.FunctionType(ir.VoidType(), [operand.type for operand in operands])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(function, operands)

    return types.void(array, index, to_write), emit


def _transposed(builder: Any, tile: list[Any], group: int) -> list[Any]:
    """Shuffles are cheap within each `group` of lanes, and between whole groups."""
    half = group // 2
    firsts = [start + lane for start in range(0, LANES, group) for lane in range(half)]
    weave = [lane + side for lane in firsts for side in (0, LANES)]
    for _ in range(group.bit_length() - 1):
        tile = [
            shuffle(builder, tile[row], tile[row + half], [lane + shift for lane in weave])
            for row in firsts
            for shift in (0, half)
        ]
    while group < LANES:
        low = [lane - group + LANES if lane & group else lane for lane in range(LANES)]
        orders = low, [lane + group for lane in low]
        tile = [
            shuffle(builder, tile[row & ~group], tile[row | group], orders[row // group % 2])
            for row in range(LANES)
        ]
        group *= 2
    return tile


@instruction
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


@instruction
def as_matrix(_: Any, array: Any, start: Any, n_rows: Any, n_columns: Any) -> Any:
    """A contiguous array, from its number `start` on, as a matrix."""
    array_type = types.Array(array.dtype, 2, "C")

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        data = context.make_array(array)(context, builder, args[0]).data
        return _matrix(context, builder, array_type, builder.gep(data, [args[1]]), args[2:])

    return array_type(array, types.int64, types.int64, types.int64), emit


@instruction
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
