"""The model options as command-line flags."""

import csv
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated

from cyclopts import Parameter, Token

from stream_linreg.options import ModelOptions


def _split_names(_type: object, tokens: Sequence[Token]) -> tuple[str, ...]:
    # As CSV, so that a name with a comma can be quoted.
    lines = csv.reader((token.value for token in tokens), skipinitialspace=True)
    return tuple(name for line in lines for name in line if name)


# Without its own splitter, cyclopts would cut an environment variable at every space.
Names = Annotated[
    tuple[str, ...], Parameter(converter=_split_names, env_var_split=lambda _type, text: [text])
]


@Parameter(name="*", group="Model")
@dataclass(frozen=True, kw_only=True)
class ModelFlags(ModelOptions):
    features: Names = ()
    ignore: Names = ()
    categorical: Names = ()
    classes: Names = ()
