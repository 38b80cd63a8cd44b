"""Limits on input. docs/rows.md lists them."""

MAX_MESSAGE_BYTES = 32 * 2**20
"""Also holds for an Arrow message once decompressed."""
MAX_MESSAGE_ROWS = 1_000_000
MAX_MESSAGE_VALUES = 4_000_000
"""A value can take a bit or two bytes in a message, and a hundred bytes once decoded."""
MAX_NESTING = 16
MAX_FIELDS = 5_000
MAX_NAME_LENGTH = 512
MAX_TEXT_LENGTH = 65_536
MAX_VECTOR_SIZE = 2**26
LARGEST_VALUE = 1e100
"""Squares and their sums must stay finite."""
MAX_EMPTY_CELLS = 8_000_000
"""Columns are dense, so a batch whose rows share few fields is mostly gaps."""


class ContentError(Exception):
    """A message or row cannot be used. Whoever catches this knows which one it was."""

    def __init__(self, reason: str, field: str | None = None) -> None:
        super().__init__(reason if field is None else f"field {field!r} {reason}")
        self.reason = reason
        self.field = field


Faults = dict[int, ContentError]
"""Row -> why it cannot be used."""


def check_field(name: str, *, depth: int, count: int) -> None:
    """Refuse a row's `count`-th field, found `depth` objects or arrays down, past a limit."""
    if len(name) > MAX_NAME_LENGTH:
        raise ContentError(f"has a name of over {MAX_NAME_LENGTH} characters", name[:40] + "...")
    if depth > MAX_NESTING:
        raise ContentError(f"is nested more than {MAX_NESTING} deep", name)
    if count > MAX_FIELDS:
        raise ContentError(
            f"the row has more than {MAX_FIELDS} fields: send wide rows in a --vector field"
        )


def check_message(*, rows: int = 0, values: int = 0) -> None:
    if rows > MAX_MESSAGE_ROWS:
        raise ContentError(f"the message holds over {MAX_MESSAGE_ROWS} rows: split it")
    if values > MAX_MESSAGE_VALUES:
        raise ContentError(f"the message holds over {MAX_MESSAGE_VALUES} values: split it")
