"""The `produce` command."""

import sys
from contextlib import closing
from typing import Annotated

from cyclopts import Parameter

from stream_linreg.cli.file_flags import FileFlags
from stream_linreg.cli.kafka_flags import KafkaFlags
from stream_linreg.cli.model_flags import Names
from stream_linreg.cli.progress import progress_bar
from stream_linreg.errors import StreamLinregError

_REJECTS_SHOWN = 20


def produce(
    file: Annotated[str, Parameter(allow_leading_hyphen=True)],
    /,
    *,
    topic: str | None = None,
    url: str | None = None,
    rate: float | None = None,
    categorical: Names = (),
    kafka: KafkaFlags | None = None,
    reading: FileFlags | None = None,
) -> None:
    """Send a file's rows into the stream.

    Parameters
    ----------
    file
        CSV, TSV, JSON or Parquet, gzipped or not; - is standard input.
    topic
        With --kafka: the topic, which gets one JSON message a row.
    url
        The API to send to instead. Its write token is read from STREAM_LINREG_WRITE_TOKEN.
    rate
        Rows per second. By default, as fast as they are taken.
    categorical
        Fields to send as written, even where they look like amounts or dates.
    """
    from stream_linreg.rows.files.reader import read_file
    from stream_linreg.service.producing import ApiSink, Feeder, feed_chunks
    from stream_linreg.transport.interface import Sink

    sink: Sink
    if url:
        sink = ApiSink(url)
    elif kafka and kafka.kafka and topic:
        from stream_linreg.transport.kafka_sink import KafkaSink

        sink = KafkaSink(kafka, topic)
    else:
        raise StreamLinregError("say where the rows go: --kafka HOST:PORT --topic T, or --url URL")

    rejected = 0
    with closing(sink), progress_bar(file) as on_progress:
        feeder = Feeder(sink, rate)
        settings = reading or FileFlags()
        chunks = read_file(file, settings=settings, keep_text=categorical, on_progress=on_progress)
        try:
            for rejected, reason in enumerate(feed_chunks(chunks, feeder), 1):
                if rejected <= _REJECTS_SHOWN:
                    print(f"left out {reason}", file=sys.stderr)
        except KeyboardInterrupt:
            print(f"stopped after {feeder.sent:,} rows", file=sys.stderr)
            raise
    if feeder.sent == 0:
        raise StreamLinregError("none of the rows could be used, so none was sent")
    left_out = f", left out {rejected:,}" if rejected else ""
    print(f"sent {feeder.sent:,} rows{left_out}", file=sys.stderr)
