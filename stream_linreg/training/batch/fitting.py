"""A batch fit from start to finish: survey the rows, solve, and present the model."""

import os
from contextlib import closing, suppress
from dataclasses import replace
from functools import partial
from itertools import chain

from threadpoolctl import threadpool_limits

from stream_linreg.errors import StreamLinregError
from stream_linreg.maths.objective import merged
from stream_linreg.options import DescentOptions, ModelOptions
from stream_linreg.rows.classes import MAX_CLASSES, class_names
from stream_linreg.training.batch.design import Design
from stream_linreg.training.batch.iterative import descend
from stream_linreg.training.batch.optimisers import check_pairs
from stream_linreg.training.batch.refinement import needs_refining, refine, triangle_of
from stream_linreg.training.batch.results import Fit, present
from stream_linreg.training.batch.shares import OneShare, Share, Shares
from stream_linreg.training.batch.sources import (
    RowsGoneError,
    Source,
    absent_field_error,
    label_roles,
)
from stream_linreg.training.batch.spline_bounds import unbounded_splines, with_bounds
from stream_linreg.training.batch.survey import Plan, Survey
from stream_linreg.training.least_squares import LeastSquares
from stream_linreg.training.scaling import Scaling

_AUTOMATIC = DescentOptions()
_WORTH_THREADS = 200


def fit(
    source: Source,
    options: ModelOptions,
    descent: DescentOptions = _AUTOMATIC,
    *,
    tracing: bool = False,
) -> Fit:
    """The best model for the rows. With `tracing`, `Fit.descent` holds every iteration."""
    with closing(Share(source)) as share:
        return fit_shares(OneShare(share), options, descent, tracing=tracing)


def fit_shares(
    shares: Shares, options: ModelOptions, descent: DescentOptions, *, tracing: bool
) -> Fit:
    check_pairs(options, descent, on_cluster=not isinstance(shares, OneShare))
    if unbounded_splines(options) and (extremes := [*chain(*shares.call("extremes", options))]):
        options = with_bounds(options, extremes)
    plan: Plan = shares.call("guess", options)[0]
    threads = 1 if plan.dense_width < _WORTH_THREADS else os.cpu_count() or 1
    # Between blocks BLAS threads spin, on cores that the reader needs.
    with threadpool_limits(max(1, threads // 2), "blas"):
        plan, survey = _survey(shares, plan, tracing)
    with threadpool_limits(threads, "blas"):
        return _fit(shares, plan, survey, descent, tracing)


def _fit(shares: Shares, plan: Plan, survey: Survey, descent: DescentOptions, tracing: bool) -> Fit:
    options, history = plan.options, survey.history
    scaling = Scaling.of(history, history.all_rows(), options)
    exact = None
    if options.loss == "squared" and not plan.wide:
        exact = _least_squares(shares, survey, scaling, options)
    passes = None
    if tracing or not _solves_from_moments(plan):
        passes = descend(shares, survey, scaling, options, descent, tracing=tracing)
    return present(survey, scaling, options, exact, passes)


def is_one_pass(options: ModelOptions) -> bool:
    """Whether the options promise a fit from moments alone, in one reading."""
    is_direct = options.loss == "squared" and options.optimizer == "auto"
    return is_direct and options.vector is None and not unbounded_splines(options)


def _solves_from_moments(plan: Plan) -> bool:
    return not plan.wide and is_one_pass(replace(plan.options, vector=None))


def _survey(shares: Shares, plan: Plan, tracing: bool) -> tuple[Plan, Survey]:
    """If later rows overturn the plan that the first ones suggested, the rows are read again."""
    options = plan.options
    while True:
        survey: Survey = merged(
            shares.call("survey", plan, tracing or not _solves_from_moments(plan))
        )
        _check_fields(survey, options)
        settled = replace(plan, wide=survey.saw_wide)
        if plan.finds_classes:
            _check_class_count(survey, options)
            settled = settled.with_classes(survey.classes)
        if settled == plan:
            _check_rows(survey, plan.options)
            return plan, survey
        plan = settled


def _least_squares(
    shares: Shares, survey: Survey, scaling: Scaling, options: ModelOptions
) -> LeastSquares:
    exact = LeastSquares.solve(scaling, options)
    if not needs_refining(exact):
        return exact
    offset = float(scaling.layout.shifts[0])
    design = Design(scaling, options, survey.vector, options.intercept, offset)
    measure = partial(triangle_of, design)
    if survey.sample_rate == 1:
        return refine(exact, design, merged(map(measure, filter(len, survey.sample))))
    # Without a second reading the fit from moments stands, with its warning if it needs one.
    with suppress(RowsGoneError):
        return refine(exact, design, merged(filter(None, shares.call("reread", options, measure))))
    return exact


def _check_fields(survey: Survey, options: ModelOptions) -> None:
    roles = [
        *label_roles(options),
        ("vector", options.vector),
        *(("feature", name) for name in options.features),
    ]
    for role, name in roles:
        if name is not None and not survey.has_field(name):
            raise absent_field_error(role, name, survey.fields)


def _check_class_count(survey: Survey, options: ModelOptions) -> None:
    label, names = options.label, class_names(survey.classes)
    listed = ", ".join(name[:20] for name in names[:5]) + (", ..." if len(names) > 5 else "")
    if len(names) == 1:
        raise StreamLinregError(f"the label {label!r} is always {listed}: a classifier needs two")
    if len(names) > MAX_CLASSES:
        raise StreamLinregError(
            f"the label {label!r} has over {MAX_CLASSES:,} values ({listed}), too many for "
            "classes: use --loss squared for an amount"
        )
    if len(names) > 2 and options.loss != "softmax":
        raise StreamLinregError(
            f"--loss {options.loss} takes two classes, and the label {label!r} has {len(names)} "
            f"({listed}): use --loss softmax, or choose two with --classes"
        )


def _check_rows(survey: Survey, options: ModelOptions) -> None:
    history, rejects = survey.history, survey.rejects
    if history.census.rows == 0:
        cause = f"; the first of {rejects.count:,} is {rejects.first[0]}" if rejects.count else ""
        has_words = not options.classifies and "not a number" in cause
        way_out = " (for classes use --loss logistic or softmax)" if has_words else ""
        raise StreamLinregError(f"no row can be learned{cause}{way_out}")
    if history.all_rows().weight == 0:
        raise StreamLinregError(f"the weight {options.weight!r} is 0 in every row")
    if survey.events == 0:
        raise StreamLinregError(f"{options.censor!r} is 0 in every row: 1 marks an event seen")
    for name, weight in zip(options.classes, survey.class_weights.tolist(), strict=False):
        if weight == 0:
            raise StreamLinregError(
                f"no row that can be learned has the class {name!r}: choose others with --classes"
            )
