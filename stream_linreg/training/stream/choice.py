"""Which method learns a stream with the given options."""

from stream_linreg.errors import StreamLinregError
from stream_linreg.options import ModelOptions
from stream_linreg.training.stream.method import Method


def choose_method(options: ModelOptions) -> Method:
    """Methods are imported on use: most bring compiled loops, which take a moment to load."""
    if options.optimizer not in ("auto", "gd", "sgd"):
        raise StreamLinregError(
            f"--optimizer {options.optimizer} needs all rows at once, so only fit has it: "
            "a stream takes auto, gd or sgd"
        )
    if options.optimizer == "sgd":
        from stream_linreg.training.stream.averaged_sgd import AveragedSgd

        return AveragedSgd()
    if options.forget == "auto":
        from stream_linreg.training.stream.adaptive import Adaptive

        return Adaptive()
    from stream_linreg.training.stream.exact import Exact

    return Exact()
