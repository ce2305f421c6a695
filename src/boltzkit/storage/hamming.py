"""Binary codes, packed into words, and the search for those near a query."""

import itertools
import math
from dataclasses import dataclass
from functools import lru_cache
from typing import Self

import numpy as np
from numpy.typing import NDArray

from boltzkit.storage.order import Indices

Packed = NDArray[np.uint8]
Words = NDArray[np.uint64]
Distances = NDArray[np.uint16]
# Probing one address costs about as much as comparing this many codes.
_PROBE_COST = 8


def pack(bits: NDArray[np.bool_]) -> Packed:
    return np.packbits(bits, axis=1, bitorder="little")


def _words(packed: Packed) -> Words:
    padded = np.zeros((len(packed), -(-packed.shape[1] // 8) * 8), np.uint8)
    padded[:, : packed.shape[1]] = packed
    return padded.view("<u8")


@lru_cache(maxsize=8)
def _flips(n_bits: int, radius: int) -> Words:
    """Every word with up to `radius` of its low bits set."""
    chosen = (itertools.combinations(range(n_bits), n) for n in range(radius + 1))
    return np.array([sum(1 << bit for bit in bits) for bits in itertools.chain(*chosen)], np.uint64)


@dataclass(frozen=True)
class _Shelf:
    """Codes as (word, code), in the order of their first word, which is their address."""

    words: Words
    numbers: Indices

    @classmethod
    def sorting(cls, words: Words, numbers: Indices) -> Self:
        order = words[0].argsort(kind="stable")
        return cls(words.take(order, axis=1), numbers[order])

    def __len__(self) -> int:
        return len(self.numbers)

    def at(self, addresses: Words) -> Indices:
        """The places of all codes that have one of these addresses."""
        starts, stops = (self.words[0].searchsorted(addresses, side) for side in ("left", "right"))
        sizes = stops - starts
        return np.repeat(stops - sizes.cumsum(), sizes) + np.arange(sizes.sum())

    def distances(self, query: Words, places: Indices | slice) -> Distances:
        pairs = zip(self.words, query, strict=True)
        counts = (np.bitwise_count(words[places] ^ word) for words, word in pairs)
        return sum(counts, np.zeros(1, np.uint16))


def _ranked(
    distances: list[Distances], numbers: list[Indices], most: int | None = None
) -> tuple[Indices, Indices]:
    """The nearest first, and among equals the first added."""
    keys = np.concatenate(distances).astype(np.int64) << 48 | np.concatenate(numbers)
    keys = np.sort(keys if most is None else np.partition(keys, most - 1)[:most])
    return keys >> 48, keys & (2**48 - 1)


class HammingIndex:
    """Codes are numbered in the order in which they were added.

    They lie on sorted shelves, each more than twice the size of the next, so that adding a few
    codes seldom sorts many.
    """

    def __init__(self, n_bits: int) -> None:
        self.n_bits = n_bits
        self._shelves: list[_Shelf] = []

    def __len__(self) -> int:
        return sum(map(len, self._shelves))

    def add(self, packed: Packed) -> None:
        words, numbers = _words(packed).T, len(self) + np.arange(len(packed))
        shelves = list(self._shelves)
        while shelves and len(shelves[-1]) <= 2 * len(numbers):
            last = shelves.pop()
            words, numbers = np.hstack([last.words, words]), np.hstack([last.numbers, numbers])
        self._shelves = [*shelves, _Shelf.sorting(words, numbers)]

    def packed(self) -> Packed:
        words = np.empty((len(self), -(-self.n_bits // 64)), "<u8")
        for shelf in self._shelves:
            words[shelf.numbers] = shelf.words.T
        return words.view(np.uint8)[:, : -(-self.n_bits // 8)]

    def within(self, packed: Packed, radius: int) -> list[tuple[Indices, Indices]]:
        """For each query, the distances and the numbers of the codes within `radius` of it.

        A shelf is scanned only if it has too few codes to be worth the addresses to look up.
        """
        width = min(self.n_bits, 64)
        n_addresses = sum(math.comb(width, n) for n in range(min(radius, width) + 1))
        found = []
        for query in _words(packed):
            distances, numbers = [], []
            for shelf in self._shelves:
                places: Indices | slice = slice(None)
                if n_addresses * _PROBE_COST < len(shelf):
                    places = shelf.at(query[0] ^ _flips(width, min(radius, width)))
                own = shelf.distances(query, places)
                is_near = own <= min(radius, self.n_bits)
                distances.append(own[is_near])
                numbers.append(shelf.numbers[places][is_near])
            found.append(_ranked(distances, numbers))
        return found

    def nearest(self, packed: Packed, n_neighbours: int) -> tuple[Indices, Indices]:
        """The distances and the numbers of each query's nearest codes, by comparing with all."""
        found = np.empty((2, len(packed), n_neighbours), np.int64)
        for row, query in enumerate(_words(packed)):
            distances, numbers = [], []
            for shelf in self._shelves:
                own, last = shelf.distances(query, slice(None)), min(n_neighbours, len(shelf)) - 1
                places = np.flatnonzero(own <= np.partition(own, last)[last])
                distances.append(own[places])
                numbers.append(shelf.numbers[places])
            found[:, row] = _ranked(distances, numbers, n_neighbours)
        return found[0], found[1]
