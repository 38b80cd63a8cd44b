"""Which fields a reader keeps, and how it reads them."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property

from stream_linreg.rows.limits import MAX_EMPTY_CELLS, MAX_FIELDS

_CHILD = re.compile(r"[.\[]")


@dataclass(frozen=True)
class Selection:
    """Naming an object or array in `skip` or `only` names all that it holds."""

    keep_text: frozenset[str] = frozenset()
    vector: str | None = None
    skip: frozenset[str] = frozenset()
    only: frozenset[str] | None = None
    label: str | None = None

    @cached_property
    def special(self) -> frozenset[str]:
        """Fields whose numbers are not plain amounts."""
        return self.keep_text if self.vector is None else self.keep_text | {self.vector}

    @cached_property
    def filters(self) -> bool:
        return bool(self.skip) or self.only is not None

    def wants(self, name: str) -> bool:
        """Whether the field, or something inside it, is needed."""
        if not self.filters or name in self.needed:
            return True
        lineage = lineage_of(name)
        return self.skip.isdisjoint(lineage) and not (
            self.only is not None and self.only.isdisjoint(lineage)
        )

    def surplus(self, filled: Mapping[str, int], rows: int) -> list[str]:
        """The rarest fields, which a batch has no room for. `filled` counts each one's values."""
        names = sorted(filled, key=lambda name: (name not in self.needed, -filled[name]))
        gaps = 0
        for kept, name in enumerate(names):
            # Each value pays for some gaps, so only a batch that is mostly gaps runs out.
            gaps += rows - 4 * filled[name]
            if gaps > MAX_EMPTY_CELLS or kept == MAX_FIELDS:
                return names[kept:]
        return []

    @cached_property
    def needed(self) -> frozenset[str]:
        """The fields that are kept however crowded a batch is, and the objects that hold them."""
        named: Iterable[str | None] = (self.label, self.vector, *((self.only or set()) - self.skip))
        return frozenset(outer for name in named if name for outer in lineage_of(name))


def lineage_of(name: str) -> list[str]:
    """`a`, `a.b` and `a.b[0]` for `a.b[0]`."""
    return [*(name[: match.start()] for match in _CHILD.finditer(name)), name]
