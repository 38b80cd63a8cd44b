"""The decoder that a learner reads with. POST /rows checks rows with the same one."""

from stream_linreg.options import ModelOptions
from stream_linreg.rows.decoder import Decoder
from stream_linreg.rows.features import Features

SERVED = "_served"
"""Starts the names of the fields in which /predict records its answer beside a row."""


def learning_decoder(
    options: ModelOptions, registry: str | None = None, id_field: str | None = None
) -> Decoder:
    sources = Features(options.categorical, options.formula).formula_sources
    needed = {name for name in (*sources, options.weight, options.censor) if name}
    ids = [id_field] if id_field else []
    needed.update([*ids, SERVED] if ids else [])
    return Decoder(
        keep_text=[*options.categorical, *ids],
        vector=options.vector,
        skip=[name for name in options.ignore if not any(n.startswith(name) for n in needed)],
        only={*options.features, *needed} if options.features else None,
        registry_url=registry,
        label=options.label,
    )
