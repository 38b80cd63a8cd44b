"""FastAPI + pydantic + scikit-learn: `web.py PORT ROWS_JSON`.

An async route with a typed body and a ready-made reply is the fastest way to write this stack.
"""

import gc
import json
import sys
from pathlib import Path

import numpy as np
import sklearn
import uvicorn
from fastapi import FastAPI, Response
from pydantic import create_model
from sklearn.linear_model import LinearRegression

rows = json.loads(Path(sys.argv[2]).read_text())
names = [name for name in rows[0] if name != "y"]
model = LinearRegression().fit(
    [[row[n] for n in names] for row in rows], [row["y"] for row in rows]
)
sklearn.set_config(assume_finite=True, skip_parameter_validation=True)
Row = create_model("Row", **dict.fromkeys(names, (float, ...)))
Rows = create_model("Rows", rows=(list[Row], ...))
Reply = create_model("Reply", predictions=(list[float], ...), version=(int, ...))
app = FastAPI(openapi_url=None)


@app.api_route("/empty", methods=["GET", "POST"])
async def empty():
    return Response()


@app.post("/predict")
async def predict(body: Rows) -> Reply:
    matrix = np.array([list(row.__dict__.values()) for row in body.rows])
    return Reply(predictions=model.predict(matrix).tolist(), version=1)


gc.freeze()
quiet = {"log_level": "error", "access_log": False, "server_header": False, "proxy_headers": False}
uvicorn.run(app, port=int(sys.argv[1]), **quiet)
