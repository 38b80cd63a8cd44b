"""The long run: `python -m tests.chaos --faults 200 --seed 1`."""

import argparse
import shutil
import tempfile
from collections import Counter
from pathlib import Path

from tests.broker import BrokerForTests
from tests.chaos.suite import schedule, survive

parser = argparse.ArgumentParser(prog="python -m tests.chaos", description=__doc__)
parser.add_argument("--faults", type=int, default=200)
parser.add_argument("--seed", type=int, default=1)
arguments = parser.parse_args()

folder = Path(tempfile.mkdtemp(prefix="chaos-"))
print(f"Working in {folder}, which is kept if a check fails.")
names = schedule(arguments.faults, arguments.seed)
with BrokerForTests(folder / "kafka") as broker:
    rows, answered = survive(broker, folder, names, arguments.seed)
shutil.rmtree(folder)
for name, count in sorted(Counter(names).items()):
    print(f"{count:4}  {name}")
print(
    f"Survived {len(names)} faults: {rows:,} rows counted once, {answered:,} predictions answered."
)
