"""The columns of `ranvier predict --explain`."""

from typing import Any

import numpy as np

from ranvier.arrays import Array, Floats
from ranvier.cli.mistakes import UsageError
from ranvier.cli.model import Model
from ranvier.estimators.tabular.explanation.explainer import explainer_of
from ranvier.estimators.tabular.explanation.result import Explanation, cell_text
from ranvier.estimators.tabular.fitted import Fitted


class Reasons:
    """For each row, the base value and the `count` columns with the largest effects."""

    def __init__(self, model: Model, count: int) -> None:
        if not isinstance(model.predictor, Fitted) or model.predictor.report is None:
            raise UsageError("--explain is for models from `ranvier train` or from a tabular estimator.")
        self._model, self._count = model, min(count, len(model.reading.used))
        self._explain = explainer_of(model.predictor)

    def __call__(self, values: Any, scores: Floats) -> dict[str, Array]:
        why, summary, rows = self._explain(values), self._model.summary, np.arange(len(scores))
        effects, bases = np.atleast_3d(why.values), why.base_values.reshape(len(rows), -1)
        if summary.classes and effects.shape[2] > 1:
            chosen = self._model.decide(scores)
            return self._columns(why, effects[rows, :, chosen], bases[rows, chosen], "")
        endings = (
            [""] if effects.shape[2] == 1 else [f"_{name}" for name in summary.target or range(1, effects.shape[2] + 1)]
        )
        parts = (self._columns(why, effects[..., at], bases[:, at], ending) for at, ending in enumerate(endings))
        return {name: column for part in parts for name, column in part.items()}

    def _columns(self, why: Explanation, effects: Floats, bases: Floats, ending: str) -> dict[str, Array]:
        used, rows, names = (
            np.array(self._model.reading.used),
            np.arange(len(bases)),
            np.array(why.feature_names, object),
        )
        ranked = used[np.argsort(-abs(effects[:, used]), axis=1, kind="stable")[:, : self._count]]
        columns = {f"base_value{ending}": bases}
        for rank, places in enumerate(ranked.T, 1):
            columns[f"reason_{rank}{ending}"] = names[places]
            columns[f"value_{rank}{ending}"] = np.array([*map(cell_text, why.display_data[rows, places])], object)
            columns[f"effect_{rank}{ending}"] = effects[rows, places]
        return columns
