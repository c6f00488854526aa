"""An engine's idle plans, kept so that calls of changing sizes seldom build one."""

from typing import Any

from ...base.buffers import round_up
from .plan import Plan
from .task import Split, Task

LEAST_BUDGET = 1 << 26  # bytes
# Each bucket's workspace is about 1.4 times the one before, so all smaller ones add up to less.
BUDGET_IN_LARGEST = 8
PLAN_BYTES = 1 << 14  # of its records


def bucket(rows: int) -> int:
    """Rounded up to 1, 2, 3, 4, 6, 8, 12, 16, 24 and so on."""
    return round_up(rows, 1 << max(0, rows.bit_length() - 2))


class Shelf(list[Plan]):
    """Plans of one kind. A call takes one off while it runs, so concurrent calls each have one."""

    def __init__(self, task: Task, split: Split) -> None:
        super().__init__()
        self.task = task
        self.split = split
        self.size = 0  # of each plan, in bytes


class Shelves(dict[Task, Shelf]):
    """Tasks that differ only in how many blocks they take share a shelf."""

    def __init__(self) -> None:
        super().__init__()
        self.predicting: dict[Any, Shelf] = {}  # under keys that are quicker to make than tasks
        self._by_kind: dict[Any, Shelf] = {}

    def add(self, task: Task, split: Split) -> Shelf:
        one_block = split.block >= task.rows  # such a step is fused
        kind = task._replace(rows=0), split.groups, split.members, split.block, one_block
        self[task] = self._by_kind.setdefault(kind, Shelf(task, split))
        return self[task]

    def make_room(self, shelf: Shelf, plan: Plan) -> None:
        """For a new plan, by emptying the oldest shelves."""
        shelf.size = plan.arena.size + PLAN_BYTES
        shelves = list(self._by_kind.values())
        budget = max(LEAST_BUDGET, BUDGET_IN_LARGEST * max(each.size for each in shelves))
        held = shelf.size + sum(each.size * len(each) for each in shelves)
        for oldest in shelves:
            if held > budget:
                held -= oldest.size * len(oldest)
                oldest.clear()
