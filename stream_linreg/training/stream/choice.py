"""Which method learns a stream with the given options."""

from enum import Enum, IntEnum, auto

from stream_linreg.errors import StreamLinregError
from stream_linreg.options import ModelOptions
from stream_linreg.rows.growth import MAX_VECTOR_SIZE
from stream_linreg.rows.layout import Layout
from stream_linreg.training.stream.method import Method

# Past either, a curvature costs too much to keep and to factor.
MAX_CURVED_COEFFICIENTS = 2000
MAX_CURVED_CLASSES = 20


class Breadth(IntEnum):
    """How broad the rows have turned out. It only ever rises, and each has a method of its own."""

    NARROW = 0
    MANY_COEFFICIENTS = 1
    WIDE_VECTOR = 2


class Purpose(Enum):
    """What the learning is for, which tells what work can be left out."""

    SERVING = auto()
    REPLAYING = auto()
    JUDGING = auto()
    """A replay of which only the predictions and the report are wanted."""


def curvature_fits(options: ModelOptions, layout: Layout) -> bool:
    classes = len(options.classes) or 2
    coefficients = (classes - 1) * len(layout.terms)
    return classes <= MAX_CURVED_CLASSES and coefficients <= MAX_CURVED_COEFFICIENTS


def breadth_of(options: ModelOptions, layout: Layout) -> Breadth:
    """As far as a layout shows it."""
    is_curved = options.loss != "squared" and options.optimizer != "sgd"
    is_too_large = is_curved and not curvature_fits(options, layout)
    return Breadth.MANY_COEFFICIENTS if is_too_large else Breadth.NARROW


def choose_method(options: ModelOptions, breadth: Breadth, purpose: Purpose) -> Method:
    """Methods are imported on use: most bring compiled loops, which take a moment to load."""
    if options.loss == "aft":
        raise StreamLinregError(
            "a stream cannot learn --loss aft, which needs all rows at once: use fit"
        )
    if options.optimizer not in ("auto", "gd", "sgd"):
        raise StreamLinregError(
            f"--optimizer {options.optimizer} needs all rows at once, so only fit has it: "
            "a stream takes auto, gd or sgd"
        )
    if reason := _reason_for_ftrl(options, breadth):
        from stream_linreg.training.stream.ftrl import Ftrl

        lists_vector = breadth == Breadth.WIDE_VECTOR and purpose != Purpose.JUDGING
        return Ftrl(options, reason, lists_vector=lists_vector)
    if options.loss != "squared":
        from stream_linreg.training.stream.curved import Curved

        return Curved(options)
    if options.optimizer == "sgd":
        from stream_linreg.training.stream.averaged_sgd import AveragedSgd

        return AveragedSgd()
    if options.forget == "auto":
        from stream_linreg.training.stream.adaptive import Adaptive

        return Adaptive(may_rest=purpose != Purpose.SERVING)
    from stream_linreg.training.stream.exact import Exact

    return Exact()


def _reason_for_ftrl(options: ModelOptions, breadth: Breadth) -> str | None:
    if breadth == Breadth.WIDE_VECTOR:
        return f"the vector {options.vector!r} is longer than {MAX_VECTOR_SIZE:,}"
    if breadth == Breadth.MANY_COEFFICIENTS:
        return (
            f"the model has over {MAX_CURVED_COEFFICIENTS:,} coefficients or "
            f"{MAX_CURVED_CLASSES} classes"
        )
    if options.optimizer == "sgd" and options.loss != "squared":
        return "--optimizer sgd keeps no curvature"
    return None
