"""What the kernels and the planner assume of a CPU: its vectors, tiles and caches, in one place."""

from typing import NamedTuple

TALLEST_TILE = 8
DOT_TILE_WIDTH = 4


class Target(NamedTuple):
    """Cache sizes are nominal, never detected, so that a CPU type always gives the same bits."""

    name: str
    vector_bytes: int
    registers: int
    bf16: bool = False

    l2_bytes: int = 1 << 20
    l3_bytes: int = 1 << 25
    page_bytes: int = 4096  # hardware prefetchers run on to the end of a page
    prefetch_bytes: int = 3072  # how far the gather reads ahead
    strip_columns: int = 512  # so that a strip of c is still in the L1 cache for its finish
    tile_depth: int = 1024  # so that a strip of a stays in the L1 cache across its tiles
    strip_rows: int = 6  # of the widest tile
    sweep_rows: int = 24  # up to this batch, a product of large weights waits on memory
    sweep_depth: int = 16  # rows of them that the hardware prefetchers can follow at once
    bf16_least: int = 32  # packing pays only where each packed value is used this many times

    def lanes(self, itemsize: int) -> int:
        return self.vector_bytes // itemsize

    @property
    def tile_vectors(self) -> int:
        """The widest tile. Six rows of it, one row of b and an element of a fill the registers."""
        return self.registers // 8

    def tile_heights(self, vectors: int) -> tuple[int, ...]:
        """The first fills the registers, and the others take the rows that are left."""
        return (self.strip_rows if vectors == self.tile_vectors else TALLEST_TILE, 4, 3, 2, 1)

    @property
    def activation_heights(self) -> tuple[int, ...]:
        """How many rows an activation takes abreast. Sixteen registers hold only one's values."""
        return (4, 2, 1) if self.registers > 16 else (1,)

    @property
    def dot_tile_height(self) -> int:
        """Its sums fill half of the registers."""
        return self.registers // (2 * DOT_TILE_WIDTH)

    @property
    def dot_heights(self) -> tuple[int, ...]:
        """That height, and those that take the rows that are left."""
        return tuple(height for height in (4, 2, 1) if height <= self.dot_tile_height)

    @property
    def block_unit(self) -> int:
        """Blocks are multiples of this many rows, and so of each tile height and vector length."""
        return 48

    @property
    def block_bytes(self) -> int:
        """For a block's values and deltas. The weights get the other half of the L2 cache."""
        return self.l2_bytes // 2

    @property
    def panel_bytes(self) -> int:
        """The piece of b that all strips of a pass over, which must stay in the L2 cache."""
        return self.l2_bytes // 4

    @property
    def private_bytes(self) -> int:
        """Up to this size of a model, each thread trains on a copy of its own rows.

        Prefetchers read on past the end of a thread's rows, into rows that its neighbour is
        updating. In a small model that can double a step's time.
        """
        return self.l2_bytes // 2


TARGETS = {  # the fastest first
    "avx512": Target("avx512", vector_bytes=64, registers=32),
    "avx2": Target("avx2", vector_bytes=32, registers=16),
    "portable": Target("portable", vector_bytes=16, registers=16),  # SSE2 or NEON
}
