"""The compiled loops over fetched bytes. They allocate nothing, which keeps compiling short."""

from stream_linreg.maths.arrays import Bytes, Flags, Ints
from stream_linreg.maths.compiled import compiled, compiled_checked
from stream_linreg.transport.batch_format import LENGTH_FROM

# Rows of the table of batches that `split_records` reads. A batch's records lie in BEGIN:END.
BEGIN, END, COUNT, BASE_OFFSET, LAST_OFFSET, BASE_TIME, TIME_STEP = range(7)
BATCH_FIELDS = 7

# Rows of the table of records that it writes. After each start comes its size, -1 for null.
OFFSET, TIMESTAMP, KEY, VALUE, SCHEMA_ID = 0, 1, 2, 4, 6
RECORD_FIELDS = 8

SMALLEST_ENTRY = 26
"""In any version of the format."""
SMALLEST_RECORD = 7

_NEWLINE = 10
# A position past every buffer. Once a read fails, all later ones do, so one check is enough.
_FAILED = 1 << 40


@compiled_checked
def find_batches(data: Bytes, bounds: Ints) -> int:
    """Count the whole batches. Batch i lies between `bounds[i]` and `bounds[i + 1]`."""
    count = position = 0
    bounds[0] = 0
    while position + SMALLEST_ENTRY <= len(data):
        length = 0
        for at in range(position + LENGTH_FROM - 4, position + LENGTH_FROM):
            length = length << 8 | data[at]
        position += LENGTH_FROM + length
        if LENGTH_FROM + length < SMALLEST_ENTRY or position > len(data):
            break
        count += 1
        bounds[count] = position
    return count


@compiled_checked
def _varint(data: Bytes, position: int, end: int) -> tuple[int, int]:
    """The number and the position after it. Nine bytes are enough for any size or time."""
    number = shift = 0
    while position < end and shift < 63:
        byte = data[position]
        position += 1
        number |= (byte & 0x7F) << shift
        if byte < 0x80:
            return (number >> 1) ^ -(number & 1), position
        shift += 7
    return 0, _FAILED


@compiled_checked
def _field(data: Bytes, position: int, end: int) -> tuple[int, int, int]:
    """The start and size of some bytes that follow their size, and the position after them."""
    size, start = _varint(data, position, end)
    if size < -1 or size > end - start:
        return 0, -1, _FAILED
    return start, size, start + size if size > 0 else start


@compiled_checked
def split_records(
    data: Bytes, batches: Ints, first_offset: int, header: Bytes, records: Ints, damaged: Flags
) -> int:
    """Locate the records from `first_offset` on, with the value of one header, and count them.

    A batch that is not well formed is marked in `damaged`, and gives no records.
    """
    found = 0
    for batch in range(batches.shape[1]):
        position, end = batches[BEGIN, batch], batches[END, batch]
        previous, found_before = batches[BASE_OFFSET, batch] - 1, found
        for _ in range(batches[COUNT, batch]):
            start, _size, record_end = _field(data, position, end)
            if record_end > end:
                position = _FAILED
                break
            time_delta, position = _varint(data, start + 1, record_end)
            offset_delta, position = _varint(data, position, record_end)
            key, key_size, position = _field(data, position, record_end)
            value, value_size, position = _field(data, position, record_end)
            headers, position = _varint(data, position, record_end)
            wanted, wanted_size = 0, -1
            while headers > 0 and position < record_end:
                name, name_size, position = _field(data, position, record_end)
                start, size, position = _field(data, position, record_end)
                headers -= 1
                same = 0
                while same < name_size == len(header) and data[name + same] == header[same]:
                    same += 1
                if same == len(header):
                    wanted, wanted_size = start, size
            offset = batches[BASE_OFFSET, batch] + offset_delta
            in_order = previous < offset <= batches[LAST_OFFSET, batch]
            if headers != 0 or position != record_end or not in_order:
                position = _FAILED
                break
            previous = offset
            if offset >= first_offset:
                records[OFFSET, found] = offset
                records[TIMESTAMP, found] = (
                    batches[BASE_TIME, batch] + batches[TIME_STEP, batch] * time_delta
                )
                records[KEY, found], records[KEY + 1, found] = key, key_size
                records[VALUE, found], records[VALUE + 1, found] = value, value_size
                records[SCHEMA_ID, found], records[SCHEMA_ID + 1, found] = wanted, wanted_size
                found += 1
        if position != end or batches[COUNT, batch] < 0:
            damaged[batch] = True
            found = found_before
    return found


@compiled
def copy_lines(data: Bytes, starts: Ints, lines: Bytes, line_starts: Ints) -> None:
    """Fill each line from its start in `data`, and end it with a newline."""
    for index in range(len(starts)):
        line = lines[line_starts[index] : line_starts[index + 1]]
        source = data[starts[index] :]
        for at in range(len(line) - 1):
            line[at] = source[at]
        line[len(line) - 1] = _NEWLINE
