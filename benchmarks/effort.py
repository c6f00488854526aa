"""How thoroughly the report measures."""

from typing import NamedTuple, TypeVar

Item = TypeVar("Item")


class Effort(NamedTuple):
    quick: bool  # runs every line once on little data, to find errors; its figures mean nothing

    @property
    def repeats(self) -> int:
        return 1 if self.quick else 5

    @property
    def rounds(self) -> int:
        return 1 if self.quick else 3

    def some(self, items: list[Item]) -> list[Item]:
        return items[:1] if self.quick else items
