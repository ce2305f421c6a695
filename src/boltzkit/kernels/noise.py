"""Random numbers in vectors: xoshiro128+ in each lane, seeded by SplitMix64.

Both generators are from Blackman and Vigna, "Scrambled linear pseudorandom number generators".
Each chain has its own state, so no result depends on which thread ran it.
"""

from typing import Any

from numba import float32, int32, uint64

from boltzkit.kernels.compiler import inline
from boltzkit.kernels.simd import LANES, convert, load, store

STATE_WORDS = 4 * LANES
_GOLDEN = uint64(0x9E3779B97F4A7C15)


@inline
def _mix(z: Any) -> Any:
    z = (z ^ (z >> uint64(30))) * uint64(0xBF58476D1CE4E5B9)
    z = (z ^ (z >> uint64(27))) * uint64(0x94D049BB133111EB)
    return z ^ (z >> uint64(31))


@inline
def seed(state: Any, key: int, stream: int) -> None:
    """Fill `state` with the generator of one `stream` under `key`."""
    start = _mix(_mix(uint64(key) + _GOLDEN) ^ uint64(stream))
    for word in range(STATE_WORDS // 2):
        bits = _mix(start + uint64(word + 1) * _GOLDEN)
        state[word] = int32(bits)
        state[word + STATE_WORDS // 2] = int32(bits >> uint64(32))


@inline
def resume(state: Any) -> Any:
    a, b = load(state, 0, LANES), load(state, LANES, LANES)
    return a, b, load(state, 2 * LANES, LANES), load(state, 3 * LANES, LANES)


@inline
def suspend(state: Any, a: Any, b: Any, c: Any, d: Any) -> None:
    store(state, 0, a)
    store(state, LANES, b)
    store(state, 2 * LANES, c)
    store(state, 3 * LANES, d)


@inline
def uniform(a: Any, b: Any, c: Any, d: Any) -> Any:
    """Numbers in (0, 1], in steps of 2**-31 near zero, followed by the next state."""
    bits = a + d
    c ^= a
    d ^= b
    draw = convert(bits >> 1, float32) * 2.0**-31 + 2.0**-32
    return draw, a ^ d, b ^ c, c ^ (b << 9), (d << 11) | (d >> 21)
