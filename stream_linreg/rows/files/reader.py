"""Reads any supported file, or standard input, a chunk of rows at a time."""

import re
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import ExitStack, closing
from itertools import chain

from stream_linreg.errors import StreamLinregError
from stream_linreg.rows.files.ahead import ahead
from stream_linreg.rows.files.chunk import Chunk, as_csv
from stream_linreg.rows.files.json_rows import is_document, json_lines, looks_like_json, read_json
from stream_linreg.rows.files.settings import FileSettings
from stream_linreg.rows.files.source import Source, as_utf8, line_blocks, spooled
from stream_linreg.rows.selection import Selection

__all__ = ["Chunk", "FileSettings", "as_csv", "read_file"]

# A header may start with PAR1 too, but goes on with text.
_PARQUET = re.compile(rb"PAR1[\x00-\x08\x0e-\x1f]")
_JSON_NAME = re.compile(r"\.(jsonl?|ndjson)(\.gz)?$", re.IGNORECASE)
_OTHER_FORMATS = {
    b"PK\x03\x04": "a workbook or a zip archive",
    b"\xd0\xcf\x11\xe0": "a workbook",
    b"\x28\xb5\x2f\xfd": "compressed with zstd",
    b"\xfd7zXZ": "compressed with xz",
    b"BZh91AY": "compressed with bzip2",
    b"ARROW1\x00": "an Arrow file",
}
_DETECT = FileSettings()


def read_file(
    path: str,
    *,
    settings: FileSettings = _DETECT,
    keep_text: Iterable[str] = (),
    vector: str | None = None,
    skip: Iterable[str] = (),
    only: Iterable[str] | None = None,
    on_progress: Callable[[int, float | None], None] | None = None,
) -> Iterator[Chunk]:
    """The rows of a file, or of standard input for `-`. A file without rows is an error.

    Parameters
    ----------
    keep_text
        Fields whose numbers are codes.
    vector
        The field that holds vector strings.
    skip, only
        Fields to leave out of `Chunk.columns`, or the only ones to put in.
    on_progress
        Told the rows read so far, and their share of the file where that is known.
    """
    wanted = None if only is None else frozenset(only)
    selection = Selection(frozenset(keep_text), vector, frozenset(skip), wanted)
    rows = 0
    with (
        Source(path) as source,
        closing(_read(source, settings, selection)) as chunks,
        closing(ahead(chunks, is_pipe=source.is_pipe)) as ready,
    ):
        for chunk in ready:
            rows += len(chunk)
            if on_progress is not None:
                on_progress(rows, source.share_read(rows))
            yield chunk
    if rows == 0:
        raise StreamLinregError(f"{source.name} has no rows")


def _read(
    source: Source, settings: FileSettings, selection: Selection
) -> Generator[Chunk, None, None]:
    name = source.name
    head, pieces = _peek(source.pieces())
    for magic, kind in _OTHER_FORMATS.items():
        if head.startswith(magic):
            raise StreamLinregError(
                f"{name} is {kind}: give CSV, TSV, JSON or Parquet, plain or gzipped"
            )
    if _PARQUET.match(head):
        from stream_linreg.rows.files.parquet import read_parquet

        with ExitStack() as stack:
            path = source.path
            if path is None or source.is_zipped:
                path = stack.enter_context(spooled(pieces))
            yield from read_parquet(path, name, selection, source.expect_rows)
        return

    head, pieces = _peek(as_utf8(pieces, name, settings.encoding))
    if b"\0" in head[:2]:
        raise StreamLinregError(
            f"{name} is not {settings.encoding} text: try --encoding utf-16-le or utf-16-be"
        )
    if looks_like_json(head) or _JSON_NAME.search(name):
        document = is_document(head)

        def read_again() -> Iterator[bytes]:
            with Source(name) as again:
                text = as_utf8(again.pieces(), name, settings.encoding)
                yield from json_lines(text, name, document=document)

        blocks = json_lines(pieces, name, document=document)
        again = read_again if source.path else None
        yield from read_json(blocks, name, selection, document=document, read_again=again)
    else:
        from stream_linreg.rows.files.delimited import read_delimited

        yield from read_delimited(
            line_blocks(pieces, name), name, settings, selection, is_pipe=source.is_pipe
        )


def _peek(pieces: Iterator[bytes]) -> tuple[bytes, Iterator[bytes]]:
    """The opening bytes, and all the pieces."""
    first = next(pieces, b"")
    return first[:4096], chain(iter([first]), pieces)
