"""Lays out an MLServer for one model: `mlserver_home.py FOLDER ROWS_JSON HTTP_PORT GRPC_PORT`."""

import json
import sys
from pathlib import Path

import joblib
from sklearn.linear_model import LinearRegression

home = Path(sys.argv[1])
rows = [list(row.values()) for row in json.loads(Path(sys.argv[2]).read_text())]
model = LinearRegression().fit([row[:-1] for row in rows], [row[-1] for row in rows])
joblib.dump(model, home / "model.joblib")
settings = {"host": "127.0.0.1", "http_port": int(sys.argv[3]), "grpc_port": int(sys.argv[4])}
# Its pool of processes, its metrics and its log only slow one small model down.
settings |= {
    "parallel_workers": 0,
    "debug": False,
    "metrics_endpoint": None,
    "metrics_dir": str(home),
}
(home / "settings.json").write_text(json.dumps(settings))
runtime = {"name": "m", "implementation": "mlserver_sklearn.SKLearnModel"}
(home / "model-settings.json").write_text(json.dumps(runtime))
