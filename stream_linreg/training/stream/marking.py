"""From linear predictors to predictions on the label's scale, and to the report on them."""

import numpy as np
from msgspec.structs import replace

from stream_linreg.maths.arrays import Floats
from stream_linreg.maths.losses import Logistic, loss_of
from stream_linreg.maths.moments import Moments
from stream_linreg.model.snapshot import Snapshot
from stream_linreg.options import ModelOptions
from stream_linreg.training.stream.method import Past
from stream_linreg.training.stream.scoreboard import Scoreboard, errors_of

# exp() of this is about the largest label that is accepted.
_LARGEST_EXPONENT = 230.0


def predictions_of(linear: Floats, options: ModelOptions) -> Floats:
    """An amount; of two classes, the chance of the second; for softmax, the likeliest's index."""
    match options.link:
        case "identity":
            return linear
        case "log":
            return np.exp(np.minimum(linear, _LARGEST_EXPONENT))
        case "logit":
            return Logistic().slope(linear, np.zeros(len(linear)))
        case "softmax":
            picks = np.column_stack((linear, np.zeros(len(linear)))).argmax(axis=1)
            return np.asarray(picks, np.float64)


def mark(board: Scoreboard, labels: Floats, linear: Floats, past: Past, rows: int) -> Floats:
    """Record predictions made from this past, for rows that end at this count."""
    options, predictions = past.options, predictions_of(linear, past.options)
    if not options.classifies:
        mean = float(past.scaling.layout.shifts[0] + past.scaling.moments.mean[0])
        return board.mark(labels, predictions, mean, rows)
    is_softmax = options.link == "softmax"
    log_losses = (loss_of(options) if is_softmax else Logistic()).value(linear, labels)
    right = (predictions if is_softmax else linear >= 0) == labels
    return board.mark_classes(labels, predictions, log_losses, right, rows)


def with_scores(snapshot: Snapshot, board: Scoreboard, marks: Moments) -> Snapshot:
    """`marks` are those of all rows. A class has no interval."""
    classifies = snapshot.task == "classification"
    report = replace(
        snapshot.report,
        recent=errors_of(board.recent, classifies=classifies),
        overall=errors_of(marks, classifies=classifies),
        coverage={} if classifies else board.coverage(),
        recent_pairs=[(label, prediction) for label, prediction in board.pairs.tolist()],
        drifts=board.drifts,
    )
    return replace(
        snapshot, report=report, error_quantiles=None if classifies else board.quantiles()
    )
