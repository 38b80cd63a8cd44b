"""Prints one table of ratios. Run it on an otherwise idle machine."""

import argparse
import compileall
import tempfile
from contextlib import ExitStack
from pathlib import Path

from benchmarks import batch_fit, estimators, learning, replaying, serving, sparse, streaming
from benchmarks.harness import HEADER
from services.kafka.broker import Broker

ON_KAFKA = {
    "learn": learning.main_case,
    "shapes": learning.other_shapes,
    "growth": learning.growth,
    "freshness": streaming.freshness,
    "restart": streaming.restarting,
    "workers": streaming.two_workers,
    "produce": streaming.producing,
    "score": streaming.scoring,
}
ON_THEIR_OWN = {
    "predict": serving.predicting,
    "predict_widths": serving.predicting_other_widths,
    "latency": serving.latency,
    "dashboard": serving.dashboard,
    "rows": serving.writing,
    "partial_fit": estimators.partial_fitting,
    "replay": replaying.replaying,
    "sparse": sparse.sparse_ftrl,
    "files": batch_fit.fitting,
    "file_widths": batch_fit.fitting_other_widths,
    "start": replaying.starting,
}

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("groups", nargs="*", help=f"any of {', '.join((*ON_KAFKA, *ON_THEIR_OWN))}")
groups = parser.parse_args().groups or [*ON_KAFKA, *ON_THEIR_OWN]
if unknown := set(groups) - {*ON_KAFKA, *ON_THEIR_OWN}:
    parser.error(f"no such group: {', '.join(unknown)}")

# An installed wheel has its bytecode, and so have the peers.
compileall.compile_dir(Path(__file__).parents[1] / "stream_linreg", quiet=1)
print(HEADER, flush=True)
for group in groups:
    with ExitStack() as stack:
        if group in ON_KAFKA:
            broker = stack.enter_context(
                Broker(Path(stack.enter_context(tempfile.TemporaryDirectory())))
            )
        for row in ON_KAFKA[group](broker.address) if group in ON_KAFKA else ON_THEIR_OWN[group]():
            print(row, flush=True)
