"""The lines of one C function, and how they become text that a person can read.

A renderer notes one line for each primitive. Printing drops the lines that nothing needs, and
writes a value that is used once into the line that uses it.
"""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, field
from typing import Literal

LONGEST_INLINED = 60  # characters

Kind = Literal[
    "alias",  # a constant, a name or a field's address: written out wherever it is used
    "value",  # computed or loaded, with no effect
    "read",  # a variable's value at this place
    "variable",  # a declaration
    "assignment",
    "effect",  # a statement that must stay; with a type, it also gives a value
]


@dataclass(eq=False)
class Line:
    kind: Kind
    template: str  # with {0}, {1}... for the operands
    operands: tuple[Line, ...] = ()
    type: str = ""
    name: str = "v"  # a number is added where that is needed
    infix: bool = False  # it brackets its infix operands, and needs brackets itself
    # Lines of one stretch have no effect or brace between them, so they may move within it.
    stretch: int = 0
    depth: int = 0
    uses: list[int] = field(default_factory=list)  # the stretch of each
    assignments: list[Line] = field(default_factory=list)  # to this variable
    needed: bool = False
    text: str = ""  # how other lines refer to it


class Listing:
    def __init__(self) -> None:
        self.lines: list[Line] = []
        self.stretch = 0
        self.depth = 1
        self._names: Counter[str] = Counter()

    def add(self, line: Line) -> Line:
        line.stretch, line.depth = self.stretch, self.depth
        self.lines.append(line)
        if line.kind in ("assignment", "effect"):
            self.stretch += 1
        return line

    def fresh_name(self, stem: str) -> str:
        self._names[stem] += 1
        count = self._names[stem]
        return stem if count == 1 and len(stem) > 1 else f"{stem}{count}"

    def _mark_needed(self) -> None:
        waiting = [line for line in self.lines if line.kind == "effect"]

        def use(line: Line, stretch: int) -> None:
            line.uses.append(stretch)
            if line.kind == "alias":
                for operand in line.operands:
                    use(operand, stretch)
            else:
                waiting.append(line)

        while waiting:
            line = waiting.pop()
            if not line.needed:
                line.needed = True
                waiting += line.assignments
                for operand in line.operands:
                    use(operand, line.stretch)

    @staticmethod
    def _expression(line: Line) -> str:
        texts = [
            f"({operand.text})" if line.infix and operand.infix else operand.text
            for operand in line.operands
        ]
        return line.template.format(*texts)

    @staticmethod
    def _moves_into_its_user(line: Line, expression: str) -> bool:
        if any(stretch != line.stretch for stretch in line.uses):
            return False
        short = len(line.uses) == 1 and len(expression) <= LONGEST_INLINED
        return line.kind == "read" or (line.kind == "value" and short)

    def text(self) -> str:
        self._mark_needed()
        printed = []
        for line in self.lines:
            if not (line.needed or line.uses):
                continue
            statement = self._expression(line)
            if line.kind == "alias" or (line.uses and self._moves_into_its_user(line, statement)):
                line.text = statement
                continue
            if line.type and line.uses:
                line.text, line.infix = self.fresh_name(line.name), False
                space = "" if line.type.endswith("*") else " "
                statement = f"{line.type}{space}{line.text} = {statement}"
            ending = "" if statement.endswith("{") or statement == "}" else ";"
            printed.append("    " * line.depth + statement + ending)
        return "\n".join(printed)
