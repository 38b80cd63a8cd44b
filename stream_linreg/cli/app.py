"""The command's entry point: where options come from, and how errors end it."""

import gc
import os
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated

from cyclopts import App, Parameter
from cyclopts.config import Env, Toml

from stream_linreg.errors import StreamLinregError
from stream_linreg.tuning import tune_process

_COMMANDS = {
    "demo": ("running:demo", "Learn and serve made-up house sales whose prices drift."),
    "run": ("running:run", "Learn and serve, as two supervised processes."),
    "learn": ("learning:learn", "Learn from a topic or the local log into a store."),
    "serve": ("serving:serve", "Serve a store's model over HTTP."),
    "produce": ("producing:produce", "Send a file's rows into the stream."),
    "score": ("scoring:score", "Add predictions to a topic's rows."),
    "fit": ("batch:fit", "Fit a model to files."),
    "predict": ("batch:predict", "Print a file's rows with predictions."),
    "evaluate": ("batch:evaluate", "Print a model's metrics on labelled files."),
    "summary": ("batch:summary", "Summarise the columns of files."),
    "import-alink": ("batch:import_alink", "Convert an Alink model table."),
    "replay": ("replaying:replay", "Run the stream learner over a file."),
    "snapshot": ("history:snapshot", "Print the served snapshot."),
    "pin": ("history:pin", "Keep serving one version."),
    "unpin": ("history:unpin", "Serve the latest version again."),
    "rewind": ("history:rewind", "Take the learner back to a kept version."),
    "rejected": ("history:rejected", "List rejected rows with their reasons."),
}
_ENVIRONMENT = Env("STREAM_LINREG_", command=False)

app = App(
    name="stream-linreg",
    help="Online linear models on Kafka: equal to the batch fit, with nothing to tune.",
    default_parameter=Parameter(negative_iterable=()),
    result_action="return_value",
)
for _rank, (_name, (_target, _job)) in enumerate(_COMMANDS.items()):
    app.command(f"stream_linreg.cli.{_target}", name=_name, help=_job, sort_key=_rank)


@app.meta.default
def _launch(
    *tokens: Annotated[str, Parameter(show=False, allow_leading_hyphen=True)],
    config: Annotated[Path | None, Parameter(env_var="STREAM_LINREG_CONFIG")] = None,
) -> None:
    """
    Parameters
    ----------
    config
        A TOML file whose keys are options. Flags win over the environment, and that over the file.
    """
    app.config = [_ENVIRONMENT]
    if config is not None:
        file = Toml(config, must_exist=True, use_commands_as_keys=False, allow_unknown=True)
        _warn_of_unknown_keys(config, file.config)
        app.config = [_ENVIRONMENT, file]
    app(tokens)


def _warn_of_unknown_keys(path: Path, keys: Iterable[str]) -> None:
    """One file may serve several commands, so a key is only unknown if none of them has it."""
    unknown = {key.replace("_", "-"): key for key in keys}
    for command in _COMMANDS:
        if not unknown:
            return
        for argument in app[command].assemble_argument_collection():
            for name in argument.names:
                unknown.pop(name.removeprefix("--").lower(), None)
    for key in unknown.values():
        print(f"stream-linreg: {path}: no command has the option {key!r}", file=sys.stderr)


def main() -> None:
    tune_process()
    try:
        app.meta()
    except BrokenPipeError:
        # The reader left, as `head` does. Python would complain again while flushing at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except (StreamLinregError, OSError) as error:
        sys.exit(f"stream-linreg: {error}")
    finally:
        # Otherwise the interpreter walks every imported object once more on its way out.
        gc.freeze()
