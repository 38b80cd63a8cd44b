"""Least squares by QR, for features so nearly collinear that their moments lose digits."""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import qr, solve_triangular

from stream_linreg.maths.arrays import Floats
from stream_linreg.maths.quadratic import Curvature
from stream_linreg.rows.examples import Examples
from stream_linreg.training.batch.design import Design
from stream_linreg.training.batch.survey import block_rows, in_blocks
from stream_linreg.training.least_squares import LeastSquares
from stream_linreg.training.scaling import Plane

_WORTH_REFINING = 1e4
# A column with less than this share of its length left by the others is their combination.
_DEPENDENT = 1e-12


class Refined(LeastSquares):
    def warnings(self) -> list[str]:
        """Without the one on conditioning, which is about moments."""
        fit = self.scaling, self.options, self.plane, None, self.squared_error, self.converged
        return LeastSquares(*fit).warnings()


@dataclass(frozen=True, slots=True)
class Triangle:
    """R of the weighted rows `[1, features, label]`. Like moments, these merge."""

    factor: Floats

    @classmethod
    def of(cls, rows: Floats) -> "Triangle":
        return cls(qr(rows, mode="raw", check_finite=False)[1])

    def merge(self, other: "Triangle") -> "Triangle":
        return Triangle.of(np.vstack((self.factor, other.factor)))


def needs_refining(fit: LeastSquares) -> bool:
    """A category's levels are truly collinear. Numbers may only seem so to their moments."""
    if (curvature := fit.curvature) is None:
        return False
    numbers = fit.scaling.columns < len(fit.scaling.layout.dense)
    seem_collinear = np.abs(curvature.null_space[numbers]).max(initial=0) > 1e-6
    return bool(seem_collinear) or curvature.condition_number > _WORTH_REFINING


def triangle_of(design: Design, examples: Examples) -> Triangle:
    triangle = Triangle(np.zeros((0, design.width + 1)))
    for part in in_blocks(examples, block_rows(design.width)):
        matrix, targets, weights = design.encode(part)
        sparse = () if matrix.sparse is None else (matrix.sparse.toarray(),)
        rows = np.column_stack((matrix.dense, *sparse, targets))
        if weights is not None:
            rows *= np.sqrt(weights)[:, None]
        triangle = triangle.merge(Triangle(rows))
    return triangle


def refine(fit: LeastSquares, design: Design, triangle: Triangle) -> Refined:
    options, scaling, factor = fit.options, fit.scaling, triangle.factor
    # Below its first row, R is that of the centred columns.
    data = factor[1:, 1:] if options.intercept else factor[:, 1:]
    width = len(scaling.columns)
    ridge = np.sqrt(2 * options.l2 * scaling.moments.weight) * np.eye(width, width + 1)
    system = np.vstack((data, ridge))
    lengths = np.linalg.norm(system[:, :-1], axis=0)
    rotation, upper, order = qr(system[:, :-1] / lengths, mode="economic", pivoting=True)
    rank = int(np.count_nonzero(np.abs(np.diagonal(upper)) > _DEPENDENT))
    square = np.asfortranarray(upper[:rank, :rank])

    null_space, solution = np.zeros((width, width - rank)), np.zeros(width)
    if rank < width:
        null_space[order[:rank]] = solve_triangular(square, upper[:rank, rank:])
        null_space[order[rank:]] = -np.eye(width - rank)
        null_space = np.linalg.qr(null_space).Q
    solution[order[:rank]] = solve_triangular(square, (system[:, -1] @ rotation)[:rank])
    theta = (solution - null_space @ (null_space.T @ solution)) / lengths

    first = (factor[0, -1] - factor[0, 1:-1] @ theta) / factor[0, 0] if options.intercept else 0.0
    intercepts, slopes = design.planes(np.append(first, theta)[:, None])
    plane = Plane(float(intercepts[0] + design.offset), slopes[:, 0])
    curvature = Curvature(lengths * scaling.scale, order[:rank], order[rank:], square, null_space)
    residuals = data[:, :-1] @ theta - data[:, -1]
    return Refined(scaling, options, plane, curvature, float(residuals @ residuals), True)
