"""A real Dask cluster: separate processes on loopback."""

import os
import re
from unittest.mock import patch

import dask.dataframe as dd
import joblib
import numpy as np
import pytest
from distributed import Client, KilledWorker, LocalCluster, get_task_stream
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV

import ranvier as rv
from examples import dask_scoring
from ranvier.backends.dispatch import backend
from ranvier.estimators.tabular.member import Job
from tests.support import regression

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

X, Y = regression(200)
y = Y[:, 0]


@pytest.fixture(scope="module")
def client():
    # Dask sets OMP_NUM_THREADS in the process that starts the workers, and leaves it there.
    with (
        patch.dict(os.environ),
        LocalCluster(
            n_workers=2,
            threads_per_worker=1,
            host="127.0.0.1",
            dashboard_address=None,
            scheduler_kwargs={"dashboard_address": "127.0.0.1:0", "allowed_failures": 1},
        ) as cluster,
        Client(cluster) as client,
    ):
        yield client


def on_cluster(client, function, **options):
    """The function's result, and the workers that ran tasks for it."""
    client.wait_for_workers(2)
    with joblib.parallel_config(backend="dask", **options), get_task_stream(client) as tasks:
        result = function()
    return result, [task["worker"] for task in tasks.data]


def regressor():
    return rv.TabularRegressor("fast", random_state=0)


@pytest.fixture(scope="module")
def expected():
    return regressor().fit(X, y).predict(X)


@pytest.mark.parametrize(
    ("kind", "target", "options"),
    [
        (rv.TabularRegressor, y, {}),
        (rv.TabularClassifier, np.digitize(y, [-0.3, 0.3]), {}),
        (rv.TabularRanker, np.digitize(y, [-0.3, 0.3]), {"qid": np.arange(200) // 5}),
    ],
)
def test_members_train_on_the_workers_and_give_the_local_model(client, kind, target, options):
    local, shares = kind("fast", random_state=0).fit(X, target, **options), []
    remote, workers = on_cluster(client, lambda: clone(local).fit(X, target, progress=shares.append, **options))
    assert len(workers) >= len(remote.learning_curves_)
    assert len(set(workers)) == 2
    for ours, theirs in zip(local.networks_, remote.networks_, strict=True):
        np.testing.assert_array_equal(ours.flat_parameters(), theirs.flat_parameters())
    np.testing.assert_array_equal(remote.predict(X), local.predict(X))
    assert shares == sorted(shares)
    assert 0 < shares[0] < shares[-1] == 1


@pytest.mark.parametrize(
    "model", [rv.MLPRegressor(activation=lambda z: z * rv.ops.tanh(z), random_state=0), regressor()]
)
def test_a_search_runs_on_the_workers_even_if_its_fits_send_out_members(client, model):
    search = GridSearchCV(model, {"hidden_layer_sizes": [(4,), (9,)]}, cv=2)
    local = clone(search).fit(X, y)
    remote, workers = on_cluster(client, lambda: search.set_params(n_jobs=-1).fit(X, y))
    assert len(workers) >= 4
    np.testing.assert_array_equal(remote.cv_results_["mean_test_score"], local.cv_results_["mean_test_score"])
    np.testing.assert_array_equal(remote.predict(X), local.predict(X))


def test_members_go_only_to_the_workers_that_joblib_was_given(client):
    client.wait_for_workers(2)
    chosen = list(client.nthreads())[1:]
    _, workers = on_cluster(client, lambda: regressor().fit(X, y), workers=chosen)
    assert set(workers) == set(chosen)


def test_members_go_to_the_client_that_joblib_was_given(client, expected):
    with (
        Client(client.scheduler.address, set_as_default=False) as other,
        patch.object(other, "submit", wraps=other.submit) as submit,
        joblib.parallel_config(backend="dask", client=other),
    ):
        model = regressor().fit(X, y)
    assert submit.call_count >= len(model.learning_curves_)
    np.testing.assert_array_equal(model.predict(X), expected)


def test_a_time_limit_reaches_the_workers(client):
    model = rv.TabularRegressor("best", time_limit=1e-3, random_state=0)
    on_cluster(client, lambda: model.fit(X, y))
    (curve,) = model.learning_curves_
    assert len(curve.epochs) == 1
    assert np.isfinite(model.predict(X)).all()


def test_ctrl_c_keeps_the_members_that_have_come_back(client):
    def interrupt(share):
        raise KeyboardInterrupt

    model = regressor()
    with pytest.raises(KeyboardInterrupt):
        on_cluster(client, lambda: model.fit(X, y, progress=interrupt))
    assert len(model.learning_curves_) == 1
    assert model.score(X, y) > 0.5


def test_the_example_fits_on_the_cluster_and_scores_every_partition(client, capsys):
    dask_scoring.main()
    assert int(re.search(r"16,000 flats: (\d+)", capsys.readouterr().out)[1]) < 40  # the noise alone gives 32


def test_scoring_by_partition_gives_what_scoring_at_once_does(client):
    flats = dask_scoring.read_flats(0, 300).sort_values("area", ignore_index=True)
    rents = flats.pop("rent")
    model, table = regressor().fit(flats, rents), dd.from_pandas(flats, 4)
    scores = dask_scoring.score(table[table["area"] > 90], model).compute()
    np.testing.assert_allclose(scores, model.predict(flats[flats["area"] > 90]), rtol=1e-6)


def test_a_worker_with_another_processor_compiles_the_formulas_for_itself(client, tmp_path):
    def predict_as_another_processor(model):
        with patch.dict(os.environ, RANVIER_TARGET="sse2", RANVIER_CACHE=str(tmp_path)):
            return model.partial_fit(X, y).predict(X), backend().target.vector_bytes

    model = rv.MLPRegressor(activation=lambda z: rv.ops.sin(z) / (1 + z * z), max_iter=5).fit(X, y)
    found, vector_bytes = client.submit(predict_as_another_processor, model, pure=False).result()
    assert vector_bytes == 16
    assert any(tmp_path.iterdir())
    np.testing.assert_allclose(found, model.partial_fit(X, y).predict(X), atol=1e-9)


def fit_and_kill_workers(client, monkeypatch, should_kill):
    """The worker that has trained an early member dies before it hands it in, whenever `should_kill()`."""

    class Fatal(Job):
        def __call__(self):
            member = super().__call__()
            if 0 < self.index <= 3 and should_kill():
                os._exit(1)
            return member

    monkeypatch.setattr("ranvier.estimators.tabular.ensemble.Job", Fatal)
    return on_cluster(client, lambda: regressor().fit(X, y))[0]


def test_losing_a_worker_gives_the_same_model(client, expected, tmp_path, monkeypatch):
    def only_once():
        return not (tmp_path / "killed").exists() and (tmp_path / "killed").write_text("once")

    np.testing.assert_array_equal(fit_and_kill_workers(client, monkeypatch, only_once).predict(X), expected)
    assert (tmp_path / "killed").exists()


def test_a_member_that_kills_every_worker_is_an_error(client, monkeypatch):
    with pytest.raises(KilledWorker, match="ranvier-member"):
        fit_and_kill_workers(client, monkeypatch, lambda: True)
