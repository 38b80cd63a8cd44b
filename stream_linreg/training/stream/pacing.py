"""How many rows to take at a time: few near the present, many deep in a backlog."""

from dataclasses import dataclass

LIVE_BLOCK = 64

# Rows this close to the end of the log shape the short memories, so they go block by block. That
# costs the square of the width, and wide models make do with fewer.
_PRESENT_ROWS = 16_384
_FEWEST_PRESENT_ROWS = 1024
_PRESENT_CELLS = 1 << 28
_LONGEST_SEGMENT = 65_536
_LARGEST_SEGMENT_CELLS = 1 << 20
_SEGMENT_GROWTH = 1 / 8


@dataclass(frozen=True, slots=True)
class Pacing:
    block: int | None
    backlog: int
    width: int
    stale_share: float

    def reaches_the_present(self) -> bool:
        return self.backlog < self._present()

    def next_segment(self, remaining: int, rows_learned: int) -> tuple[int, int | None]:
        """How many of the remaining rows can share one all-history fit, and their block size."""
        block = self.block or LIVE_BLOCK
        share = self.stale_share if self.block else _SEGMENT_GROWTH
        longest = max(
            _PRESENT_ROWS, min(_LONGEST_SEGMENT, _LARGEST_SEGMENT_CELLS // max(1, self.width))
        )
        # A fit costs the cube of the width, which only as many rows can pay for.
        size = max(int(share * rows_learned), 0 if self.block else self.width // 2)
        size = block * max(1, min(size, longest) // block)
        deep = remaining + self.backlog - self._present()
        if self.block or deep < block:
            return min(size, remaining), block
        return min(max(size, min(rows_learned, longest)), remaining, deep), None

    def _present(self) -> int:
        return max(
            _FEWEST_PRESENT_ROWS, min(_PRESENT_ROWS, _PRESENT_CELLS // max(1, self.width) ** 2)
        )
