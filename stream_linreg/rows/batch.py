"""Rows in any form, each tied to the message it came in, on their way to one `Columns`."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import msgspec
import numpy as np

from stream_linreg.maths.arrays import Ints
from stream_linreg.rows.columns import Columns
from stream_linreg.rows.envelopes import may_be_envelope, unwrap
from stream_linreg.rows.joining import count_values, join, without_empty_fields
from stream_linreg.rows.json_text import RowText, parse
from stream_linreg.rows.limits import MAX_MESSAGE_ROWS, ContentError, Faults
from stream_linreg.rows.messages import Messages
from stream_linreg.rows.objects import columns_from_objects
from stream_linreg.rows.selection import Selection
from stream_linreg.rows.shapes import Shape, guess_shape

STRIDE = MAX_MESSAGE_ROWS + 1
"""A row's address is `message * STRIDE + row`, with rows counted from 1 in a message of several."""

FEWEST_FOR_SHAPE = 6
_SAMPLE_ROWS = 12


class Batch:
    def __init__(self, selection: Selection, *, envelopes: bool) -> None:
        self.faults: Faults = {}
        """By address."""
        self.tombstones = 0
        self.dropped_fields: list[str] = []
        self._selection = selection
        self._envelopes = envelopes
        self._parts: list[tuple[Columns, Ints]] = []
        self._objects: list[tuple[Any, bool]] = []
        self._object_addresses: list[int] = []

    def add_columns(self, columns: Columns, addresses: Ints, faults: Faults) -> None:
        if faults:
            self.faults |= {int(addresses[row]): fault for row, fault in faults.items()}
            good = np.delete(np.arange(len(columns)), list(faults))
            columns, addresses = columns.take(good), addresses[good]
        if len(columns):
            self._parts.append((columns, addresses))

    def add_shaped(self, texts: Messages, addresses: Ints) -> Sequence[int]:
        """Add the JSON rows that share a shape. Returns the positions of the others."""
        shape = self._guess(texts)
        if shape is None or not shape.suits(len(texts), len(texts.data)):
            return range(len(texts))
        columns, faults, misfits = shape.read(texts)
        self.add_columns(columns, np.delete(addresses, misfits) if misfits else addresses, faults)
        return misfits

    def add_texts(self, texts: Sequence[RowText], addresses: Ints) -> None:
        for position in self.add_shaped(Messages.joined(texts), addresses):
            self.add_row(texts[position], int(addresses[position]))

    def add_row(self, row: Any, address: int) -> None:
        """Add one row by the general route, from its JSON text or its value."""
        try:
            value = parse(row) if isinstance(row, bytes | msgspec.Raw) else row
            rows = unwrap(value, self._selection.label) if self._envelopes else [(value, False)]
        except ContentError as error:
            self.faults[address] = error.with_traceback(None)
            return
        except RecursionError:
            self.faults[address] = ContentError("the envelope is nested too deep")
            return
        self.tombstones += not rows
        self._objects += rows
        self._object_addresses += [address] * len(rows)

    def finish(self) -> tuple[Columns, Ints]:
        """All good rows in order of address, and their addresses."""
        if self._objects:
            rows, retracted = zip(*self._objects, strict=True)
            columns, faults, self.dropped_fields = columns_from_objects(rows, self._selection)
            if any(retracted):
                columns = replace(columns, retracted=np.array(retracted))
            self.add_columns(columns, np.array(self._object_addresses), faults)
        if not self._parts:
            return Columns((), np.empty((0, 0))), np.empty(0, np.int64)
        if len(self._parts) == 1:
            columns, addresses = self._parts[0]
        else:
            parts = [part for part, _ in self._parts]
            addresses = np.concatenate([part_addresses for _, part_addresses in self._parts])
            surplus = self._selection.surplus(count_values(parts), len(addresses))
            self.dropped_fields += surplus
            columns = join(parts, without=set(surplus))
        if len(addresses) > 1 and (addresses[1:] < addresses[:-1]).any():
            order = np.argsort(addresses, kind="stable")
            columns, addresses = columns.take(order), addresses[order]
        return without_empty_fields(columns), addresses

    def _guess(self, texts: Messages) -> Shape | None:
        if (count := len(texts)) < FEWEST_FOR_SHAPE:
            return None
        sample = []
        size = min(2 + count // 128, _SAMPLE_ROWS)
        for position in (step * (count - 1) // (size - 1) for step in range(size)):
            with suppress(ContentError):
                row = parse(texts[position])
                if type(row) is dict and not may_be_envelope(row):
                    sample.append(row)
        if may_be_envelope(set().union(*sample)):
            return None
        return guess_shape(sample, self._selection)
