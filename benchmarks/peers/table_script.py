"""`ranvier train` and `ranvier predict` as one would script them for speed, for a clean file whose types are known.

python -m benchmarks.peers.table_script train DATA PLAN MODEL.npz CORES
python -m benchmarks.peers.table_script predict MODEL.onnx DATA OUTPUT.csv CORES

Polars reads and writes. `train` gives the columns to `tabular_jax` and saves its weights. `predict` gives them to
ONNX Runtime, on every core, in pieces that stay in the cache. Each imports only what it uses.
"""

import json
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import polars as pl

ROWS_AT_ONCE = 1024


def read(path):
    if path.endswith(".parquet"):
        return pl.read_parquet(path)
    return pl.read_csv(path, infer_schema_length=1000)


def train(data, plan, output, cores):
    import jax

    from benchmarks.peers import tabular_jax

    plan = json.loads(plan)
    frame = read(data).with_columns(pl.col(pl.String).fill_null("").rank("dense").cast(pl.Int32) - 1)
    numbers = frame.select(pl.col("^number.*$").cast(pl.Float32)).to_numpy()
    codes = frame.select(pl.col("^category.*$")).to_numpy().astype(np.int32).reshape(len(frame), -1)
    y = frame["y"].to_numpy()
    y = y if plan["loss"] == "log_loss" else np.float32((y - y.mean()) / y.std())
    weights = jax.tree.leaves(tabular_jax.Ensemble(plan, numbers, codes, y).fit(int(cores)).members)
    assert all(np.isfinite(each).all() for each in weights)
    np.savez(output, *weights)


def predict(model, data, output, cores):
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session, frame = onnxruntime.InferenceSession(model, options), read(data)
    inputs = frame.select(each.name for each in session.get_inputs())
    inputs = inputs.with_columns(pl.col(pl.String).fill_null(""), pl.col(pl.Int64).cast(pl.Float64))
    columns = {column.name: column.to_numpy()[:, None] for column in inputs}

    def run(first):
        return session.run(["prediction"], {k: v[first : first + ROWS_AT_ONCE] for k, v in columns.items()})[0]

    with ThreadPoolExecutor(int(cores)) as pool:
        predictions = np.concatenate(list(pool.map(run, range(0, len(frame), ROWS_AT_ONCE))))
    predictions = predictions.tolist() if predictions.dtype == object else predictions
    frame.select("^id$", prediction=pl.Series(predictions)).write_csv(output)


if __name__ == "__main__":
    {"train": train, "predict": predict}[sys.argv[1]](*sys.argv[2:])
