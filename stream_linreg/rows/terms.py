"""The columns of a design matrix, and what users see them called."""

from typing import Literal, NamedTuple

TermKind = Literal["number", "missing", "level", "other", "entry"]


class Term(NamedTuple):
    """One column made from a field.

    `number` is the field's value. `missing` is 1 where it has none, `level` where its text is
    `key`, and `other` where its text has no level of its own. `entry` is a sparse field at `key`.
    """

    field: str
    kind: TermKind = "number"
    key: str = ""

    @property
    def name(self) -> str:
        match self.kind:
            case "number":
                return self.field
            case "level":
                return f"{self.field}={self.key}"
            case "entry":
                return f"{self.field}[{self.key}]"
            case _:
                return f"{self.field} is {self.kind}"
