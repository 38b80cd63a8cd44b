import math

from stream_linreg.rows.files.reader import FileSettings, read_file


def as_rows(columns):
    """Each row's values by name, without the missing ones."""
    rows = [
        {name: x for name, x in zip(columns.number_names, row, strict=True) if not math.isnan(x)}
        for row in columns.numbers.tolist()
    ]
    for name, text in columns.texts.items():
        for row, code in zip(rows, text.codes.tolist(), strict=True):
            if code >= 0:
                row[name] = text.levels[code]
    return rows


def write(folder, content):
    path = folder / "rows"
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return str(path)


def read(folder, content, *, fields=None, **settings):
    """The usable rows, and for each of the others a text like `line 3: why`."""
    path = write(folder, content)
    rows, rejected = [], []
    for chunk in read_file(path, settings=FileSettings(**settings), **(fields or {})):
        assert chunk.first_row == len(rows) + len(rejected)
        for at, row in enumerate(as_rows(chunk.columns)):
            if at in chunk.rejected:
                assert row == {}
                rejected.append(
                    f"{chunk.where(at).removeprefix(path).strip()}: {chunk.rejected[at]}"
                )
            else:
                rows.append(row)
    return rows, rejected
