"""Errors whose message is meant for the user."""


class StreamLinregError(Exception):
    """A fault that the user can mend. The message is one line: the cause, then the way out."""


class RowError(StreamLinregError):
    """One row of a request or file cannot be used."""

    def __init__(self, row: int, field: str | None, reason: str) -> None:
        super().__init__(row, field, reason)
        self.row = row
        self.field = field
        self.reason = reason

    def __str__(self) -> str:
        return f"row {self.row}: {self.cause}"

    @property
    def cause(self) -> str:
        """The message without the row number, for callers that know a better address."""
        return self.reason if self.field is None else f"field {self.field!r} {self.reason}"
