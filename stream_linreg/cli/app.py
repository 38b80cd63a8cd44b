"""The command's entry point: where options come from, and how errors end it."""

import os
import sys
from pathlib import Path
from typing import Annotated

from cyclopts import App, Parameter
from cyclopts.config import Env, Toml

from stream_linreg.errors import StreamLinregError

_COMMANDS = {
    "demo": "running:demo",
    "run": "running:run",
    "learn": "learning:learn",
    "serve": "serving:serve",
    "produce": "producing:produce",
    "score": "scoring:score",
    "fit": "batch:fit",
    "predict": "batch:predict",
    "evaluate": "batch:evaluate",
    "summary": "batch:summary",
    "import-alink": "batch:import_alink",
    "replay": "replaying:replay",
    "snapshot": "history:snapshot",
    "pin": "history:pin",
    "unpin": "history:unpin",
    "rewind": "history:rewind",
    "rejected": "history:rejected",
}
_ENVIRONMENT = Env("STREAM_LINREG_", command=False)

app = App(
    name="stream-linreg",
    help="Online linear models on Kafka: equal to the batch fit, with nothing to tune.",
    default_parameter=Parameter(negative_iterable=()),
    result_action="return_value",
)
for _name, _target in _COMMANDS.items():
    app.command(f"stream_linreg.cli.{_target}", name=_name)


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
        app.config = [_ENVIRONMENT, file]
    app(tokens)


def main() -> None:
    try:
        app.meta()
    except BrokenPipeError:
        # The reader left, as `head` does. Python would complain again while flushing at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except (StreamLinregError, OSError) as error:
        sys.exit(f"stream-linreg: {error}")
