"""Which fields are features. Decided on merged history, so the order of rows cannot matter."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from stream_linreg.maths.arrays import Flags
from stream_linreg.options import ModelOptions
from stream_linreg.rows.features import Features
from stream_linreg.rows.growth import MAX_LEVELS
from stream_linreg.rows.selection import lineage_of
from stream_linreg.rows.terms import Term
from stream_linreg.rows.timestamps import PARTS
from stream_linreg.training.history import History

# Text is an id when it has this many distinct values, and they are this share of all its values.
_ID_LEVELS = 10
_ID_SHARE = 0.9
# Or when, past the limit on levels, even its most frequent ones cover almost no rows.
_BUCKET_SHARE = 0.98


@dataclass(frozen=True, slots=True)
class Roles:
    usable: Flags
    """One flag per column of the layout."""
    left_out: dict[str, str]
    """Field name to reason."""
    bucketed: list[str]
    """Usable fields whose rare levels share one coefficient."""

    @classmethod
    def of(cls, history: History) -> "Roles":
        layout, census = history.layout, history.census
        usable = np.arange(len(layout.terms)) > 0
        left_out, bucketed = {}, []
        texts = [name for name in layout.fields if census.text_rows.get(name, 0) > 0]
        shares = history.shares() if texts else np.zeros(0)
        numbers = dict(zip(census.names, census.summaries.count.tolist(), strict=True))
        for name in texts:
            columns = layout.fields[name]
            text_columns = [c for c in columns if layout.terms[c].kind in ("level", "other")]
            other = layout.columns.get(Term(name, "other"))
            text_rows = census.text_rows[name]
            mostly_text = text_rows > numbers.get(name, 0)
            levels = np.count_nonzero(shares[text_columns])
            bucket_share = (
                0.0 if other is None else shares[other] / (shares[text_columns].sum() or 1)
            )
            if bucket_share > _BUCKET_SHARE or levels >= max(_ID_LEVELS, _ID_SHARE * text_rows):
                usable[columns if mostly_text else text_columns] = False
                if mostly_text:
                    left_out[name] = "its text hardly repeats, so it is an id or free text"
                    continue
            elif bucket_share > 0:
                bucketed.append(name)
            if mostly_text and name in layout.numbers:
                # Among codes such as "SW1A", the few that look like numbers are not amounts.
                usable[layout.numbers[name]] = False
        for name, columns in layout.fields.items():
            owner = name.removesuffix(" is missing").removesuffix(" is other")
            owners = (name[:end] for end, mark in enumerate(name) if mark == "=")
            if (owner != name and owner in layout.fields) or any(o in texts for o in owners):
                usable[columns] = False
                left_out[name] = "its name is that of another field's coefficient: rename it"
        return cls(usable, left_out, bucketed)

    def warnings(self) -> list[str]:
        return [
            f"{name!r} has more levels than fit (at most {MAX_LEVELS}): its rare ones share one "
            "coefficient, so the fit is not exact"
            for name in self.bucketed
        ]


def unseen_names(options: ModelOptions, fields: Iterable[str]) -> list[str]:
    """`misspelt_names` for a stream, which knows only the fields that it learns from."""
    features = Features(options.categorical, options.formula)
    sources = (source for field in fields for source in features.sources(field))
    return misspelt_names(
        filter(None, (options.label, options.vector, *options.ignore, *sources)),
        features=options.features,
        categorical=() if options.features else options.categorical,
        formula=features.formula_sources,
    )


def misspelt_names(fields: Iterable[str], **named: Iterable[str]) -> list[str]:
    """A warning for each name, given by its flag, that is none of the fields and holds none."""
    seen = {outer for field in fields for outer in lineage_of(field)}
    seen |= {f"{field}.{part}" for field in seen for part in PARTS}
    return [
        f"no row has the field {name!r}, which --{flag} names: check its spelling"
        for flag, names in named.items()
        for name in names
        if name not in seen
    ]
