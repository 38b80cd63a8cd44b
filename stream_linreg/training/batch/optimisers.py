"""Which optimiser runs, and which pairs of options cannot work."""

from functools import partial

from stream_linreg.errors import StreamLinregError
from stream_linreg.maths.descent.gradient_steps import StochasticDescent, fixed_steps
from stream_linreg.maths.descent.minimise import Optimiser
from stream_linreg.maths.descent.newton import newton
from stream_linreg.maths.descent.quasi_newton import lbfgs, owlqn, steepest_descent
from stream_linreg.options import DescentOptions, ModelOptions, OptimizerName

MAX_NEWTON_COEFFICIENTS = 5000
# With several outputs the Hessian costs a product per pair of them.
NEWTON_PAYS_UP_TO = 2600
_WITH_SEVERAL_OUTPUTS = 600
_BATCH_SIZE = 32
_GRADIENT_TOLERANCE = 1e-7
_GRADIENT_GAP = 1e-5


def check_pairs(options: ModelOptions, descent: DescentOptions, *, on_cluster: bool) -> None:
    """Refuse what is plain from the options, before any row is read."""
    name = options.optimizer
    if name == "lbfgs" and options.l1:
        raise StreamLinregError(
            "--optimizer lbfgs cannot minimise --l1, which is not smooth: use owlqn or newton"
        )
    if descent.learning_rate is not None and name not in ("gd", "sgd"):
        raise StreamLinregError(f"--optimizer {name} takes no --learning-rate: use gd or sgd")
    if descent.batch_size is not None and name != "sgd":
        raise StreamLinregError(f"--optimizer {name} takes no --batch-size: use sgd")
    if name == "sgd" and on_cluster:
        raise StreamLinregError(
            "--optimizer sgd takes one batch after another, so it cannot use --dask: drop either"
        )


def choose(options: ModelOptions, coefficients: int, outputs: int, *, wide: bool) -> OptimizerName:
    if options.optimizer == "newton" and coefficients > MAX_NEWTON_COEFFICIENTS:
        raise StreamLinregError(
            f"--optimizer newton takes up to {MAX_NEWTON_COEFFICIENTS:,} coefficients, and this "
            f"model has {coefficients:,}: use lbfgs or owlqn"
        )
    if options.optimizer != "auto":
        return options.optimizer
    if not wide and coefficients <= (NEWTON_PAYS_UP_TO if outputs <= 2 else _WITH_SEVERAL_OUTPUTS):
        return "newton"
    # Without l1 this is L-BFGS, and on many coefficients its iterations cost less than scipy's.
    return "owlqn"


def optimiser_of(
    name: OptimizerName, descent: DescentOptions, rows: int, weight: float
) -> Optimiser:
    rate = descent.learning_rate
    if name == "newton":
        return Optimiser(newton, tolerance=1e-11, gap=1e-9)
    if name == "sgd":
        run = StochasticDescent(descent.batch_size or _BATCH_SIZE, rate, rows, weight)
        return Optimiser(run, tolerance=1e-6 if rate is None else 1e-3, gap=1e-3)
    if rate is not None:
        return Optimiser(partial(fixed_steps, rate=rate), _GRADIENT_TOLERANCE, _GRADIENT_GAP)
    search = lbfgs if name == "lbfgs" else owlqn if name == "owlqn" else steepest_descent
    return Optimiser(search, _GRADIENT_TOLERANCE, _GRADIENT_GAP)
