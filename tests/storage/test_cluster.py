"""Fits on a Dask cluster of worker processes, on loopback."""

import json
import os
import signal

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import psutil
import pytest
from distributed import Client, LocalCluster
from scipy import sparse
from sklearn import linear_model
from sklearn.base import clone
from sklearn.datasets import dump_svmlight_file
from sklearn.model_selection import TimeSeriesSplit

import reshuffle as rs
from reshuffle.storage.cluster import connection
from reshuffle.storage.cluster.storage import ClusterStorage
from tests.estimators.test_identification import create_table
from tests.linear.penalty_reference import create_storage_settings

pytestmark = [
    pytest.mark.xdist_group("cluster"),
    pytest.mark.filterwarnings("ignore::ResourceWarning"),
]
LOOPBACK = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "threads_per_worker": 1}


@pytest.fixture(scope="module")
def cluster():
    with LocalCluster(n_workers=2, **LOOPBACK) as cluster:
        yield cluster


@pytest.fixture
def client(cluster):
    with Client(cluster) as client:
        resize_cluster(client, 2)
        yield client


def resize_cluster(client, worker_count):
    client.cluster.scale(worker_count)
    client.cluster.sync(client.cluster._correct_state)
    client.wait_for_workers(worker_count, 60)


def make_sorted_data(classes=2, columns=10, rows=1600):
    random = np.random.default_rng(0)
    X = sparse.random_array((rows, columns), density=min(1, 10 / columns), rng=random).tocsr()
    X = X.toarray() if columns <= 10 else X
    linear_predictors = X @ random.normal(size=(columns, classes))
    linear_predictors -= linear_predictors.mean(axis=0)
    y = (linear_predictors + random.gumbel(size=(rows, classes))).argmax(axis=1)
    order = y.argsort(kind="stable")
    return X[order], y[order]


def make_dask_array(values, sizes, has_known_sizes=True):
    ends = np.cumsum(sizes)
    meta = sparse.csr_array((0, 0)) if sparse.issparse(values) else values[:0]
    parts = [
        da.from_delayed(
            dask.delayed(values[end - size : end], pure=False),
            (size if has_known_sizes else np.nan, *values.shape[1:]),
            meta=meta,
        )
        for size, end in zip(sizes, ends, strict=True)
    ]
    return da.concatenate(parts, allow_unknown_chunksizes=True)


def assert_same_optimum(model, X, y, **columns):
    expected = clone(model).set_params(tol=1e-10).fit(X, y, **columns).result_
    assert model.result_.converged
    assert (
        -expected.gap - 1e-12
        <= model.result_.objective - expected.objective
        <= model.result_.gap + 1e-12
    )


@pytest.mark.parametrize(
    ("worker_count", "classes", "columns"), [(2, 2, 10), (2, 8, 10), (2, 2, 3000), (1, 8, 3000)]
)
def test_eight_partitions_of_one_class_each(client, worker_count, classes, columns):
    resize_cluster(client, worker_count)
    X, y = make_sorted_data(classes, columns)
    sizes = [len(part) for k in range(classes) for part in np.array_split(y[y == k], 8 // classes)]
    model = rs.LogisticRegression().fit(make_dask_array(X, sizes), make_dask_array(y, sizes))
    assert_same_optimum(model, X, y)
    assert rs.Linear(X, y).objective(model.result_.x) == pytest.approx(model.result_.objective)


@pytest.mark.parametrize(
    ("model", "columns"),
    [
        (rs.LogisticRegression(l1_ratio=1, class_weight="balanced"), 10),
        (rs.LinearSVC(class_weight={0: 2}), 10),
        (rs.LinearSVC(loss="hinge", C=0.1), 10),
        (rs.Huber(delta=0.1), 10),
        (rs.Ridge(), 10),
        (rs.Ridge(), 3000),
        (rs.Lasso(1e-3), 3000),
        (rs.PoissonRegressor(alpha=1e-3), 3000),
    ],
    ids=repr,
)
def test_every_estimator_with_weights(client, model, columns):
    X, y = make_sorted_data(2 if "hinge" in repr(model) else 3, columns, 900)
    weights = np.arange(900) % 4.0
    model = clone(model).fit(
        make_dask_array(X, [300] * 3), make_dask_array(y, [450] * 2), sample_weight=weights
    )
    assert_same_optimum(model, X, y, sample_weight=weights)


@pytest.mark.parametrize("name", ["bounds", "groups"])
@pytest.mark.parametrize(("classes", "columns"), [(3, 10), (2, 3000)])
def test_column_settings_on_workers(client, classes, columns, name):
    X, y = make_sorted_data(classes, columns, 900)
    if sparse.issparse(X):  # columns with few entries would separate the classes
        X = sparse.hstack([sparse.csr_array(make_sorted_data(2, 2, 900)[0]), X[:, 2:]], "csr")
    model = rs.LogisticRegression(C=0.05, **create_storage_settings(name, columns))
    assert_same_optimum(model.fit(make_dask_array(X, [300] * 3), y), X, y)


def test_three_classes_in_four_chunks_match_scikit_learn(client):
    X, y = make_sorted_data(3, 5, 900)
    model = rs.LogisticRegression(tol=1e-12).fit(da.from_array(X, (225, 2)).persist(), y)
    reference = linear_model.LogisticRegression(solver="newton-cholesky", tol=1e-12).fit(X, y)
    assert model.coef_ == pytest.approx(reference.coef_, abs=1e-5)


def test_large_intercept_and_exposure_offsets(client):
    X, y = make_sorted_data(4, 5, 500)
    shifted = X @ np.arange(5.0) + 100
    model = rs.Ridge(1e-9).fit(da.from_array(X, (125, 5)), da.from_array(shifted, 125))
    assert model.intercept_ == pytest.approx(100)
    offset = np.log(np.linspace(0.5, 2, 500))
    parts = [make_dask_array(column, [200, 300]) for column in (X, y, offset)]
    model = rs.PoissonRegressor(alpha=1e-3).fit(parts[0], parts[1], offset=parts[2])
    assert_same_optimum(model, X, y, offset=offset)
    assert model.predict(parts[0], parts[2]).compute() == pytest.approx(model.predict(X, offset))


@pytest.mark.parametrize("input_format", ["frame", "csr"])
def test_partitions_of_0_1_and_999_rows_of_unknown_length(client, input_format):
    X, y = make_sorted_data(3, 5, 1000)
    y = np.array(["ash", "elm", "oak"], object)[y]
    if input_format == "frame":
        X = pd.DataFrame(X, columns=list("abcde"))
        table = X.assign(tree=y)
        frame = dd.from_delayed([dask.delayed(p) for p in (table[:0], table[:1], table[1:])])
        rows, labels = frame[list("abcde")], frame["tree"]
    else:
        X = sparse.csr_array(X)
        rows, labels = (
            make_dask_array(values, [0, 1, 999], has_known_sizes=False) for values in (X, y)
        )
    model = rs.LogisticRegression().fit(rows, labels)
    assert_same_optimum(model, X, y)
    assert model.predict(rows).compute().tolist() == model.predict(X).tolist()
    assert model.predict_proba(rows).compute() == pytest.approx(model.predict_proba(X))
    assert model.score(rows, labels) == model.score(X, y)


def test_prediction_is_lazy():
    model = rs.Ridge().fit(*make_sorted_data())
    failing_array = da.from_delayed(dask.delayed(lambda: 1 / 0)(), (5, 10), float)
    lazy = model.predict(failing_array)
    assert lazy.shape == (5,)
    with pytest.raises(ZeroDivisionError):
        lazy.compute()


def observe_exchanges(monkeypatch, callback):
    exchange = ClusterStorage._exchange_messages
    monkeypatch.setattr(
        ClusterStorage,
        "_exchange_messages",
        lambda storage, calls: callback(storage) or exchange(storage, calls),
    )


@pytest.mark.filterwarnings("ignore:Sending large graph")
@pytest.mark.parametrize("columns", [10, 3000])
def test_traffic_does_not_grow_with_the_rows(client, monkeypatch, columns):
    storages = {}
    observe_exchanges(monkeypatch, lambda storage: storages.update({rows: storage}))
    for rows in (40_000, 400_000):
        X, y = make_sorted_data(2, columns, rows)
        rs.LogisticRegression().fit(
            make_dask_array(X, [rows // 40] * 40).persist(), make_dask_array(y, [rows // 40] * 40)
        )
    small, large = (
        storage.transferred_bytes / storage.round_count for storage in storages.values()
    )
    assert large < 2 * small


@pytest.mark.parametrize(("columns", "kill_round"), [(10, 0), (3000, 40)])
def test_fit_reaches_optimum_after_worker_loss(client, monkeypatch, caplog, columns, kill_round):
    X, y = make_sorted_data(2, columns)
    pids_to_kill = list(client.run(os.getpid).values())[:1]

    def kill_worker(storage):
        if storage.round_count == kill_round and pids_to_kill:
            os.kill(pids_to_kill.pop(), signal.SIGKILL)

    observe_exchanges(monkeypatch, kill_worker)
    model = rs.LogisticRegression().fit(
        make_dask_array(X, [200] * 8), make_dask_array(y, [200] * 8)
    )
    assert "A worker was lost" in caplog.text
    assert_same_optimum(model, X, y)


def test_bad_input_and_unsupported_options_raise(client):
    X, y = make_sorted_data()
    rows = make_dask_array(X, [800, 800])
    for options in ({"method": "sgd"}, {"order": "cyclic"}):
        with pytest.raises(ValueError, match="on a cluster"):
            rs.LogisticRegression(**options).fit(rows, y)
    with pytest.raises(ValueError, match="single column"):
        rs.Ridge().fit(rows, np.ones((1600, 2)))
    with pytest.raises(ValueError, match="X has 1600 rows, but y has 1599"):
        rs.Ridge().fit(rows, y[1:])
    X[803, 2] = np.nan
    with pytest.raises(ValueError, match="In partition 1: X contains NaN in row 3"):
        rs.Ridge().fit(make_dask_array(X, [800, 800]), y)
    with pytest.raises(ValueError, match="takes no checkpoint"):
        rs.fit_files(__file__, scheduler=client.scheduler.address, checkpoint="saved")


def test_default_cluster_listens_on_loopback_only(monkeypatch):
    X, y = make_sorted_data()
    monkeypatch.setattr(connection, "get_client", lambda: int("no client"))
    listening_addresses = set()

    def record_addresses(storage):
        sockets = psutil.Process().net_connections()
        listening_addresses.update(s.laddr.ip for s in sockets if s.status == "LISTEN")

    observe_exchanges(monkeypatch, record_addresses)
    assert_same_optimum(rs.LogisticRegression().fit(da.from_array(X, (400, 10)), y), X, y)
    assert listening_addresses == {"127.0.0.1"}


def test_command_reads_libsvm_files_on_workers(cluster, command, tmp_path):
    X, y = make_sorted_data(2, 40)
    X = sparse.vstack(
        [X[:800].multiply(np.arange(40) > 0), X[800:]]
    ).tocsr()  # index 0 only in part-1
    X.eliminate_zeros()
    for k in range(2):
        dump_svmlight_file(X[800 * k :][:800], y[800 * k :][:800], str(tmp_path / f"part-{k}"))
    process = command(
        "fit", "part-*", "-o", "m", "--json", "--scheduler", cluster.scheduler_address
    )
    assert json.loads(process.stdout)["storage"] == "on a cluster"
    assert_same_optimum(rs.load(tmp_path / "m"), X, y)


@pytest.mark.parametrize("has_text_column", [True, False])
def test_table_fit_on_workers_matches_local_fit(client, tmp_path, has_text_column):
    X, y = make_sorted_data(3, 3, 600)
    table = pd.DataFrame(X, columns=list("abc")).assign(tree=np.array(["oak", "elm", "ash"])[y])
    table.loc[500:510, "a"] = np.nan
    if has_text_column:
        table["town"] = [f"t{k // 90}" for k in range(600)]
    for k in range(2):
        table[300 * k :][:300].to_csv(tmp_path / f"{k}.csv", index=False)
    local_model, cluster_model = (
        rs.fit_files(tmp_path / "*.csv", "tree", tol=1e-12, scheduler=address)
        for address in (None, client.scheduler.address)
    )
    assert cluster_model.coef_names_.tolist() == local_model.coef_names_.tolist()
    assert cluster_model.classes_.tolist() == ["ash", "elm", "oak"]
    assert cluster_model.coef_ == pytest.approx(local_model.coef_, abs=1e-4)


def test_unpenalized_table_on_workers_has_local_references(client):
    frame, y = create_table("poisson")
    y[frame.city == "bern"] = 0
    table = dd.from_pandas(frame.assign(months=12 * frame.age, y=y), npartitions=3)
    models = []
    for rows in (table, table.compute()):
        with pytest.warns(UserWarning, match="0 for months|optimal for city=bern"):
            models.append(rs.PoissonRegressor(alpha=0).fit(rows.drop(columns="y"), rows.y))
    assert "reference   city=lima, size=S" in models[0].describe_columns()
    assert models[0].coef_ == pytest.approx(models[1].coef_, abs=1e-9)


@pytest.mark.parametrize(
    "model",
    [
        rs.Ridge(cv=np.arange(300) // 110, standardize=True, penalty_factor={"c1": 3}),
        rs.LassoCV(alphas=3, cv=TimeSeriesSplit(2)),
        rs.RidgeCV(cv=2),
        rs.RidgeCV(),
        rs.LogisticRegressionCV(alphas=[1.0, 100.0], cv=2),
    ],
)
def test_cross_validation_matches_memory(client, model):
    X, y = make_sorted_data(rows=300)
    order = np.random.default_rng(0).permutation(300)
    frame = pd.DataFrame(X[order]).add_prefix("c").assign(y=y[order])
    partitioned = dd.from_pandas(frame, npartitions=5)
    expected = clone(model).fit(frame.drop(columns="y"), frame.y)
    model.fit(partitioned.drop(columns="y"), partitioned.y)
    assert model.cv_result_.losses == pytest.approx(expected.cv_result_.losses, rel=1e-3)
    assert model.cv_result_.column_names == expected.cv_result_.column_names
    assert model.coef_ == pytest.approx(expected.coef_, abs=1e-2)
