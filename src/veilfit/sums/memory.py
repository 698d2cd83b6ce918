"""Fits that run side by side in one analysis each keep their own part of a site's memory."""

from collections.abc import Iterator, MutableMapping
from typing import cast

from veilfit.common.arrays import Array
from veilfit.sums.sum import Memory


def memory_part(memory: Memory, name: str) -> Memory:
    """What is written to it is written to `memory`, under keys that start with the name.

    It is a mapping and no dict, so it has `update` but not `|=`.
    """
    return cast(Memory, _Prefixed(memory, f"{name}: "))


class _Prefixed(MutableMapping[str, Array]):
    def __init__(self, memory: Memory, prefix: str) -> None:
        self._memory, self._prefix = memory, prefix

    def __getitem__(self, key: str) -> Array:
        return self._memory[self._prefix + key]

    def __setitem__(self, key: str, value: Array) -> None:
        self._memory[self._prefix + key] = value

    def __delitem__(self, key: str) -> None:
        del self._memory[self._prefix + key]

    def __iter__(self) -> Iterator[str]:
        own = (key for key in self._memory if key.startswith(self._prefix))
        return (key.removeprefix(self._prefix) for key in own)

    def __len__(self) -> int:
        return len(list(iter(self)))
