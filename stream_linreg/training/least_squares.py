"""The exact fit for squared loss, from moments alone."""

from dataclasses import dataclass

import numpy as np

from stream_linreg.maths.arrays import Floats
from stream_linreg.maths.quadratic import Curvature, descend, descend_with_l1
from stream_linreg.options import ModelOptions
from stream_linreg.training.scaling import Plane, Scaling

# Moments square the condition number. Past this, fewer than about 6 of 16 digits are left.
ILL_CONDITIONED = 1e9
_NEAR_PERFECT_R2 = 0.9999
_ROWS_PER_TERM_TO_JUDGE = 10


@dataclass(frozen=True, slots=True)
class LeastSquares:
    scaling: Scaling
    options: ModelOptions
    plane: Plane
    curvature: Curvature | None
    """None for the lasso, and when no feature varies."""
    squared_error: float
    """`Σw·r²`."""
    converged: bool

    @classmethod
    def solve(cls, scaling: Scaling, options: ModelOptions) -> "LeastSquares":
        moments, columns = scaling.imputed, scaling.columns
        products = moments.comoment
        if not options.intercept:
            products = products + moments.weight * np.outer(moments.mean, moments.mean)
        gram, pull = products[columns][:, columns], products[columns, 0]
        hessian = gram
        if options.l2:
            hessian = gram + np.diag(2 * options.l2 * moments.weight * scaling.scale**2)

        coefficients, curvature, converged = np.zeros(0), None, True
        if len(columns) and options.l1:
            l1 = options.l1 * moments.weight * scaling.scale
            coefficients, converged = descend_with_l1(hessian, pull, l1)
        elif len(columns):
            curvature = Curvature.of(hessian)
            coefficients = descend(hessian, pull, curvature)
        squared_error = max(0.0, products[0, 0] - coefficients @ (2 * pull - gram @ coefficients))
        plane = _plane(scaling, coefficients, options.intercept)
        return cls(scaling, options, plane, curvature, float(squared_error), converged)

    @property
    def rank(self) -> int:
        """How many parameters the rows determine."""
        slopes = len(self.scaling.columns if self.curvature is None else self.curvature.independent)
        return slopes + self.options.intercept

    @property
    def residual_sd(self) -> float | None:
        spare = self.scaling.moments.weight - self.rank
        return float(np.sqrt(self.squared_error / spare)) if spare > 0 else None

    @property
    def r2(self) -> float | None:
        moments = self.scaling.moments
        total = moments.comoment[0, 0]
        if not self.options.intercept:
            total += moments.weight * moments.mean[0] ** 2
        return float(1 - self.squared_error / total) if total > 0 else None

    def explained(self, pulls: Floats) -> Floats:
        """For sets of new rows: the squared error that the features explain, times their weight.

        Each row of `pulls` is a set's sum of error times row, with 1 for the label. Infinite for
        the lasso, which cannot tell.
        """
        scaling = self.scaling
        if self.curvature is None:
            return np.full(len(pulls), np.inf)
        levels = pulls[:, 0] * self.options.intercept
        gradients = scaling.gradient(pulls.T - np.outer(scaling.moments.mean, levels))
        return levels**2 + scaling.moments.weight * self.curvature.inverse_form(gradients)

    def uncertainty(self) -> tuple[Floats, Floats] | None:
        """Intercepts and slopes whose outer products add up to the plane's covariance.

        None for a penalised fit, which is biased on purpose.
        """
        sd, moments = self.residual_sd, self.scaling.moments
        if sd is None or self.options.l1 or self.options.l2:
            return None
        root = np.zeros((0, 0)) if self.curvature is None else self.curvature.inverse_root()
        slopes = self.scaling.slopes(np.column_stack((root, np.zeros(len(root)))))
        intercepts = np.zeros(slopes.shape[1])
        if self.options.intercept:
            intercepts = -moments.mean @ slopes
            intercepts[-1] = moments.weight**-0.5
        return sd * intercepts, sd * slopes

    def warnings(self) -> list[str]:
        found = []
        if not self.converged:
            found.append("the lasso did not converge: the features are nearly collinear")
        if self.curvature is not None and self.curvature.condition_number > ILL_CONDITIONED:
            found.append(
                "the features are ill-conditioned (condition number above "
                f"{self.curvature.condition_number:.0e}), so coefficients may have few correct "
                "digits: centre them before taking powers, drop some, or add --l2"
            )
        enough = self.scaling.moments.weight > _ROWS_PER_TERM_TO_JUDGE * self.rank
        if enough and (self.r2 or 0) > _NEAR_PERFECT_R2 and (fields := self._leading_fields()):
            found.append(
                f"the fit is nearly perfect (R² {self.r2:.6f}), so the label may leak through "
                f"{fields}: --ignore fields that are not known when predicting"
            )
        return found

    def _leading_fields(self) -> str:
        scaling = self.scaling
        effects = self.plane.slopes**2 * scaling.imputed.variance
        order = np.argsort(-effects)[:5]
        leading = order[effects[order] > 1e-4 * scaling.moments.variance[0]]
        return ", ".join(dict.fromkeys(repr(scaling.layout.terms[c].field) for c in leading))


def _plane(scaling: Scaling, coefficients: Floats, intercept: bool) -> Plane:
    layout, mean = scaling.layout, scaling.moments.mean
    slopes = scaling.slopes(coefficients)
    # A level that these rows lack starts at its field's average.
    if (mean[len(layout.dense) :] == 0).any():
        for field in layout.keys:
            levels = np.array(scaling.level_columns(field), np.int64)
            if (share := mean[levels].sum()) > 0:
                slopes[levels[mean[levels] == 0]] = mean[levels] @ slopes[levels] / share
    if not intercept or not layout.dense:
        return Plane(0.0, slopes)
    return Plane(float(layout.shifts[0] + (mean[0] - mean @ slopes)), slopes)
