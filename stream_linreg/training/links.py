"""Snapshots of models with a link, classes or a wide vector, and the way back to coefficients."""

from collections.abc import Sequence

import numpy as np
from msgspec.structs import replace

from stream_linreg.maths.arrays import Floats, Ints
from stream_linreg.model.snapshot import ColumnSummary, Field, Linear, Snapshot
from stream_linreg.options import ModelOptions
from stream_linreg.rows.classes import class_values
from stream_linreg.rows.layout import Layout
from stream_linreg.rows.terms import Term
from stream_linreg.training.scaling import Plane


def serving(
    snapshot: Snapshot,
    outputs: Sequence[Linear],
    options: ModelOptions,
    class_weights: Floats | None = None,
) -> Snapshot:
    """The snapshot with these as its linear predictors, behind the link of the loss."""
    first = outputs[0]
    snapshot = replace(
        snapshot, link=options.link, intercept=first.intercept, coefficients=first.coefficients
    )
    if not options.classifies:
        return snapshot
    levels = None
    if class_weights is not None:
        levels = dict(zip(options.classes, class_weights.tolist(), strict=True))
    return replace(
        snapshot,
        task="classification",
        classes=class_values(options.classes),
        class_models=[*outputs, Linear(0.0, {})] if options.link == "softmax" else [],
        summary=snapshot.summary | {options.label: ColumnSummary(snapshot.rows, 0, levels=levels)},
    )


def with_vector(snapshot: Snapshot, field: str, keys: Ints, slopes: Floats) -> Snapshot:
    """Add a wide vector's coefficients, a row per key and a column per output, less the zeros."""
    outputs, template = [], Term(field.replace("%", "%%"), "entry", "%d").name
    for output, own in zip(outputs_of(snapshot), slopes.T, strict=True):
        names = map(template.__mod__, keys[own != 0].tolist())
        coefficients = dict(output.coefficients)
        coefficients.update(zip(names, own[own != 0].tolist(), strict=True))
        outputs.append(Linear(output.intercept, coefficients))
    return replace(
        snapshot,
        coefficients=outputs[0].coefficients,
        class_models=[*outputs, *snapshot.class_models[-1:]] if snapshot.class_models else [],
        fields=[*snapshot.fields, Field(field, "entries")],
    )


def outputs_of(snapshot: Snapshot) -> list[Linear]:
    """One per output of the loss. The last class of a softmax has none."""
    return snapshot.class_models[:-1] or [Linear(snapshot.intercept, snapshot.coefficients)]


def planes_of(table: Floats) -> list[Plane]:
    """A table has a column per output: the intercept, then the slopes of a layout's features."""
    return [Plane(float(own[0]), np.concatenate(([0.0], own[1:]))) for own in table.T]


def table_of(planes: Sequence[Plane]) -> Floats:
    return np.column_stack([np.append(plane.intercept, plane.slopes[1:]) for plane in planes])


def moved_table(table: Floats, source: Layout, target: Layout) -> Floats:
    if source is target:
        return table
    return table_of(list(map(Plane.mover(source, target), planes_of(table))))


def table_served_by(snapshot: Snapshot, layout: Layout) -> Floats:
    """The table that predicts what the snapshot does, from the fields that the layout has."""
    fields = {field.name: field for field in snapshot.fields}
    return table_of([_plane_of(output, fields, layout) for output in outputs_of(snapshot)])


def _plane_of(output: Linear, fields: dict[str, Field], layout: Layout) -> Plane:
    intercept, slopes = output.intercept, np.zeros(len(layout.terms))

    def of(term: Term) -> float:
        return output.coefficients.get(term.name, 0.0)

    for name in fields.keys() & layout.fields.keys():
        missing, other = of(Term(name, "missing")), of(Term(name, "other"))
        if not layout.measures(name):
            intercept += missing
        for column in layout.fields[name]:
            term = layout.terms[column]
            slopes[column] = of(term)
            if term.kind in ("level", "other"):
                slopes[column] = output.coefficients.get(term.name, other) - missing
            elif term.kind == "missing" and name in layout.numbers:
                reference = layout.shifts[layout.numbers[name]]
                slopes[column] += of(Term(name)) * (fields[name].fill - reference)
    return Plane(intercept + float(layout.shifts @ slopes), slopes)
