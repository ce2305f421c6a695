"""The vector type, its operators, and the LLVM pieces that instructions are built from."""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import binding, ir
from numba import config, types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

LANES = 16
_FEATURES = config.CPU_FEATURES
if _FEATURES is None:
    _FEATURES = "" if config.CPU_NAME else binding.get_host_cpu_features().flatten()
# The 32-bit numbers that fill a quarter of the vector registers, or an eighth with AVX-512.
WIDE = 64 if "+avx512f" in _FEATURES else 16

INDEX = ir.IntType(32)


class Vector(types.Type):
    def __init__(self, dtype: Any, lanes: int) -> None:
        self.dtype, self.lanes = dtype, lanes
        super().__init__(f"Vector({dtype}, {lanes})")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        element = manager.lookup(vector.dtype).get_value_type()
        super().__init__(manager, vector, ir.VectorType(element, vector.lanes))


def instruction(define: Callable[..., Any]) -> Any:
    """Register `define`, which maps argument types to a result type and an emitter."""
    return intrinsic(prefer_literal=True)(define)


def shuffle(builder: Any, first: Any, second: Any, order: list[int]) -> Any:
    return builder.shuffle_vector(first, second, ir.VectorType(INDEX, len(order))(order))


def repeat(builder: Any, scalar: Any, lanes: int) -> Any:
    one = builder.insert_element(ir.VectorType(scalar.type, 1)(None), scalar, INDEX(0))
    return shuffle(builder, one, one, [0] * lanes)


def as_vector(context: Any, builder: Any, value: Any, given: Any, vector: Vector) -> Any:
    if isinstance(given, Vector):
        return value
    return repeat(builder, context.cast(builder, value, given, vector.dtype), vector.lanes)


def call_llvm(builder: Any, name: str, vector: Any, result: Any, *args: Any) -> Any:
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
            as_vector(context, builder, value, given, vector)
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
