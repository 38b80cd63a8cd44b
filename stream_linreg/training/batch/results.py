"""What a batch fit hands back: the snapshot, and what else is known of it."""

from dataclasses import dataclass

import numpy as np
from msgspec.structs import replace

from stream_linreg.maths.arrays import Floats
from stream_linreg.model.snapshot import ErrorQuantiles, Linear, Snapshot
from stream_linreg.options import ModelOptions
from stream_linreg.rows.examples import Examples
from stream_linreg.rows.features import Features
from stream_linreg.training.batch.iterative import Descent
from stream_linreg.training.batch.metrics import Metrics
from stream_linreg.training.batch.sources import Rejects
from stream_linreg.training.batch.survey import Survey
from stream_linreg.training.batch.tables import Table, coefficient_table, metric_table
from stream_linreg.training.least_squares import LeastSquares
from stream_linreg.training.links import outputs_of, serving, with_vector
from stream_linreg.training.presentation import snapshot_of
from stream_linreg.training.roles import misspelt_names
from stream_linreg.training.scaling import Plane, Scaling
from stream_linreg.training.start import state_of
from stream_linreg.training.user_units import in_user_units, linear_of

_LEVELS = [*(percent / 100 for percent in range(100)), 0.995, 0.999]
_ROWS_FOR_INTERVALS = 20


@dataclass(frozen=True, slots=True)
class Fit:
    snapshot: Snapshot
    converged: bool
    metrics: Metrics
    standard_errors: list[Linear]
    """One per output, where the fit has them. An error that is not known is 0."""
    rejects: Rejects
    sample: list[Examples]
    """Some of the rows, drawn at random; all of them if they are few."""
    descent: Descent | None
    """None for a fit from moments alone."""

    def tables(self) -> list[Table]:
        """The coefficients, then the metrics."""
        snapshot, metrics = self.snapshot, self.metrics
        outputs = {"": Linear(snapshot.intercept, snapshot.coefficients)}
        if snapshot.class_models:
            suffixes = (f" ({name} against {snapshot.classes[-1]})" for name in snapshot.classes)
            outputs = dict(zip(suffixes, snapshot.class_models[:-1], strict=False))
        if snapshot.scale is not None:
            metrics = metrics | {"scale": snapshot.scale}
        if self.descent is not None:
            metrics = metrics | {
                f"{self.descent.optimizer}_iterations": self.descent.progress.iterations
            }
        intercept = snapshot.options["intercept"]
        return [
            coefficient_table(outputs, self.standard_errors, intercept=intercept),
            metric_table(metrics),
        ]

    def notes(self) -> list[str]:
        """What the user should know before trusting the model."""
        report = self.snapshot.report
        return [
            *self.rejects.lines("not learned"),
            *(f"left out {name!r}: {reason}" for name, reason in report.left_out.items()),
            *(f"warning: {warning}" for warning in report.warnings),
        ]


def present(
    survey: Survey,
    scaling: Scaling,
    options: ModelOptions,
    exact: LeastSquares | None,
    descent: Descent | None,
) -> Fit:
    history = survey.history
    if exact is not None and options.optimizer == "auto":
        planes, converged, warnings = [exact.plane], exact.converged, []
        metrics = _exact_metrics(exact, history.census.rows)
    else:
        assert descent is not None
        planes, converged, warnings = _planes(descent), descent.converged, descent.warnings
        metrics = descent.metrics
    snapshot = snapshot_of(history, scaling, planes[0], options, exact=exact)
    outputs = [linear_of(scaling, plane, options) for plane in planes]
    snapshot = serving(snapshot, outputs, options, survey.class_weights)
    if descent is not None and len(survey.vector.keys):
        slopes = descent.design.vector_slopes(descent.table)[:, : len(outputs_of(snapshot))]
        snapshot = with_vector(snapshot, str(options.vector), survey.vector.keys, slopes)
    no_room = dict.fromkeys(sorted(survey.refused), "the model has no room for more terms")
    misspelt = misspelt_names(
        survey.fields,
        ignore=options.ignore,
        categorical=options.categorical,
        formula=Features(formula=options.formula).formula_sources,
    )
    report = replace(
        snapshot.report,
        left_out=snapshot.report.left_out | no_room,
        warnings=[*warnings, *snapshot.report.warnings, *misspelt],
    )
    snapshot = replace(
        snapshot,
        scale=float(np.exp(planes[1].intercept)) if options.loss == "aft" else None,
        error_quantiles=_error_quantiles(survey, scaling, options, planes[0]),
        report=report,
        state=state_of(survey, scaling, options, planes),
    )
    errors = _standard_errors(snapshot, descent)
    return Fit(snapshot, converged, metrics, errors, survey.rejects, survey.sample, descent)


def _planes(descent: Descent) -> list[Plane]:
    intercepts, slopes = descent.design.planes(descent.table)
    intercepts[0] += descent.design.offset
    return list(map(Plane, intercepts.tolist(), slopes.T))


def _exact_metrics(exact: LeastSquares, rows: int) -> Metrics:
    rmse = (exact.squared_error / exact.scaling.moments.weight) ** 0.5
    return {"rows": rows, "rmse": rmse, "r2": exact.r2, "residual_sd": exact.residual_sd}


def _error_quantiles(
    survey: Survey, scaling: Scaling, options: ModelOptions, plane: Plane
) -> ErrorQuantiles | None:
    rows, terms = survey.history.census.rows, len(scaling.columns) + 1
    if options.link != "identity" or len(survey.vector.keys) or rows < terms + _ROWS_FOR_INTERVALS:
        return None
    parts = [part for part in survey.sample if len(part)]
    errors = [plane.at(scaling.layout.encode(p.features, p.labels)) - p.labels for p in parts]
    weights = np.concatenate([np.ones(len(p)) if p.weights is None else p.weights for p in parts])
    if not weights.any():
        return None
    sizes = np.abs(np.concatenate(errors))
    order = np.argsort(sizes)
    shares = np.cumsum(weights[order]) / weights.sum()
    # A fit lies closer to its own rows than to new ones.
    optimism = ((rows + terms) / (rows - terms)) ** 0.5
    quantiles = optimism * np.interp(_LEVELS, shares, sizes[order])
    return ErrorQuantiles(_LEVELS, quantiles.tolist())


def _standard_errors(snapshot: Snapshot, descent: Descent | None) -> list[Linear]:
    if (exact := snapshot.all_history) is not None:
        errors = {name: error or 0.0 for name, error in exact.standard_errors.items()}
        return [Linear(exact.intercept_standard_error or 0.0, errors)]
    if descent is None or descent.covariance_root is None:
        return []
    design, objective = descent.design, descent.objective
    roots = np.zeros((objective.free.size, descent.covariance_root.shape[1]))
    roots[objective.cells] = descent.covariance_root
    tables = roots.reshape(objective.loss.outputs, design.width, -1)
    return [_errors_of(descent, table) for table in tables]


def _errors_of(descent: Descent, root: Floats) -> Linear:
    design = descent.design
    intercepts, rows = in_user_units(design.scaling, *design.planes(root), design.options)
    rows |= dict(zip(design.vector_names(), design.vector_slopes(root), strict=True))
    errors = {name: float(np.linalg.norm(row)) for name, row in rows.items()}
    return Linear(float(np.linalg.norm(intercepts)), errors)
