"""What users of data frames write for each file job: `frames.py JOB LIBRARY PATH`.

The last number printed is the answer that ours is compared with.
"""

import pickle
import sys
from pathlib import Path

job, library, path = sys.argv[1:]
saved = Path(f"{path}.pickle")

if library == "pandas":
    import pandas as pd

    table = pd.read_csv(path)
    y = table.pop("y").to_numpy()
    x = table.to_numpy()
else:
    import polars as pl

    table = pl.read_csv(path) if path.endswith(".csv") else pl.read_parquet(path)
    if job != "summary":
        x, y = table.drop("y").to_numpy(writable=job == "fit"), table["y"].to_numpy()

if job == "fit":
    from sklearn.linear_model import Ridge

    # Of scikit-learn's least-squares solvers, the normal equations are the fastest.
    model = Ridge(alpha=0, solver="cholesky", copy_X=False).fit(x, y)
    saved.write_bytes(pickle.dumps(model))
    print(model.coef_[0])
elif job == "predict":
    predictions = pickle.loads(saved.read_bytes()).predict(x)
    table.with_columns(prediction=predictions).write_csv(sys.stdout.buffer)
elif job == "summary":
    c = pl.all()
    parts = (c.var(), c.count(), c.null_count(), c.mean(), c.min(), c.max(), c.sum())
    parts += (c.abs().sum(), (c != 0).sum())
    print(table.select(part.name.suffix(f" {at}") for at, part in enumerate(parts)).item(0, 0))
else:
    from sklearn.linear_model import LogisticRegression

    # Still looser than ours.
    print(LogisticRegression(C=float("inf"), solver=job, tol=1e-6).fit(x, y).coef_[0, 0])
