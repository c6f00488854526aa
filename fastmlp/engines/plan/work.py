"""What each way to do a product costs on one block, counted in vector multiply-adds."""

from typing import Literal, NamedTuple

from ...base.buffers import round_up, units
from ..kernels.target import DOT_TILE_WIDTH

TRANSPOSE = 5  # of one vector
TILE_ENDS = 3  # for each vector of c: its start and its store
THIN_TILE = 1.15  # a tile of one vector has a load for each multiply-add
LANE_SUM = 3.5  # of one dot product, within a tile of them

GradientWay = Literal["direct", "swapped", "dots"]


class Work(NamedTuple):
    lanes: int
    rows: int  # in the block

    def vectors(self, count: int) -> int:
        return units(count, self.lanes)

    def block_vectors(self, width: int, turned: bool) -> int:
        return width * self.vectors(self.rows) if turned else self.rows * self.vectors(width)

    def transpose(self, rows: int, columns: int) -> float:
        return TRANSPOSE * round_up(rows, self.lanes) * self.vectors(columns)

    def turning(self, width: int) -> float:
        return self.transpose(self.rows, width)

    def _tiles(self, height: int, columns: int, depth: int) -> float:
        vectors = self.vectors(columns)
        return height * vectors * (depth * (THIN_TILE if vectors == 1 else 1) + TILE_ENDS)

    # (rows, depth) × (depth, columns). Tiles read b by rows and dots by columns, so one of them
    # must first transpose it.

    def tiles(self, columns: int, depth: int, b_turned: bool) -> float:
        preparing = self.transpose(depth, columns) if b_turned else 0
        return preparing + self._tiles(self.rows, columns, depth)

    def dot_outputs(self, columns: int) -> int:
        """How many dot products make a vector of c: a power of two."""
        return min(self.lanes, 1 << (columns - 1).bit_length())

    def dots(self, columns: int, depth: int, b_turned: bool) -> float:
        preparing = 0 if b_turned else self.transpose(depth, columns)
        outputs = self.dot_outputs(columns)
        adding_lanes = 3 * (outputs + self.lanes.bit_length())
        each_vector = 1.5 * (outputs + 1) * self.vectors(depth) + adding_lanes
        return preparing + self.block_vectors(columns, turned=False) * each_vector

    def batch_product(
        self, columns: int, depth: int, a_turned: bool, b_turned: bool, c_turned: bool
    ) -> float:
        if c_turned:
            return self._tiles(columns, self.rows, depth) + (0 if a_turned else self.turning(depth))
        tiles = self.tiles(columns, depth, b_turned)
        return tiles if a_turned else min(tiles, self.dots(columns, depth, b_turned))

    def gradient(
        self, fan_in: int, fan_out: int, values: set[bool], deltas: set[bool]
    ) -> tuple[GradientWay, float]:
        """The quickest way to a weight gradient, given the layouts in which its factors are."""

        def needing(turned: bool, at_hand: set[bool], width: int) -> float:
            return 0 if turned in at_hand else self.turning(width)

        direct = self._tiles(fan_in, fan_out, self.rows) + needing(False, deltas, fan_out)
        # With the fan-in in the lanes. A tile of one row would wait on each addition.
        swapped = self._tiles(max(fan_out, 2), fan_in, self.rows) + needing(False, values, fan_in)
        swapped += self.transpose(fan_in, fan_out)
        dots = fan_in * round_up(fan_out, DOT_TILE_WIDTH) * (self.vectors(self.rows) + LANE_SUM)
        dots += needing(True, values, fan_in) + needing(True, deltas, fan_out)
        costs: dict[GradientWay, float] = {"direct": direct, "swapped": 1.05 * swapped}
        if True in values or True in deltas:  # else other threads may share the deltas
            costs["dots"] = 1.05 * dots
        return min(costs.items(), key=lambda each: each[1])
