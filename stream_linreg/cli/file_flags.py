"""The file settings as command-line flags."""

from dataclasses import dataclass

from cyclopts import Parameter

from stream_linreg.cli.model_flags import Names
from stream_linreg.rows.files.settings import FileSettings


@Parameter(name="*", group="File")
@dataclass(frozen=True, kw_only=True)
class FileFlags(FileSettings):
    columns: Names = ()
