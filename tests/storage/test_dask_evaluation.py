"""Row alignment and scheduling on Dask. Workers are threads of this process, on loopback."""

import asyncio
import concurrent.futures
import threading
import time
from collections import Counter
from contextlib import contextmanager

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from distributed import Client, LocalCluster, get_worker
from distributed.comm import CommClosedError
from sklearn.metrics import r2_score

import reshuffle as rs
from reshuffle.storage.cluster.graphs import build_partition_tasks, compute_keys
from reshuffle.storage.cluster.storage import ClusterStorage

pytestmark = pytest.mark.filterwarnings("ignore::ResourceWarning")

ROW_COUNT, FEATURES, COEFFICIENTS = 240, ["a", "b"], [2.0, -1.0]
X = np.random.default_rng(0).normal(size=(ROW_COUNT, 2))
TABLE = pd.DataFrame(X, columns=FEATURES).assign(
    key=np.arange(ROW_COUNT), y=X @ COEFFICIENTS, unused=1.0
)
CALL_COUNTS = Counter()


@contextmanager
def start_client(worker_count, **options):
    loopback = {"host": "127.0.0.1", "protocol": "tcp", "dashboard_address": "127.0.0.1:0"}
    threads = {"processes": False, "threads_per_worker": 1, "memory_limit": 0}
    with (
        LocalCluster(n_workers=worker_count, **loopback, **threads, **options) as cluster,
        Client(cluster) as client,
    ):
        yield client


@pytest.fixture(scope="class")
def client():
    with start_client(2) as client:
        yield client


def wait_until(condition):
    for _ in range(6000):
        if condition():
            return
        time.sleep(0.01)
    raise AssertionError("The condition did not hold within 60 s.")


def permute_rows(partition):
    """Return the rows in a different order on every call."""
    CALL_COUNTS["permute"] += 1
    return partition.sample(frac=1, random_state=CALL_COUNTS["permute"]).reset_index(drop=True)


def make_permuted_frame(table=TABLE):
    return dd.from_pandas(table, 4).map_partitions(permute_rows, meta=table[:0])


def make_merged_frame():
    left = dd.from_pandas(TABLE[["key", *FEATURES]], 4)
    right = dd.from_pandas(TABLE[["key", "y", "unused"]][::-1], 3, sort=False)
    return left.merge(right, on="key")


def permute_array(block):
    return permute_rows(pd.DataFrame(block)).to_numpy()


def split_permuted_array():
    table = da.from_array(TABLE[[*FEATURES, "y"]].to_numpy(), (60, -1))
    table = table.map_blocks(permute_array, meta=np.empty((0, 0)))
    return table[:, :2] * 1, table[:, 2] + 0


SPLITS = {
    "projections": lambda frame: (frame[FEATURES], frame.y),
    "transformed": lambda frame: (
        frame.fillna(0).drop(columns=["key", "y", "unused"]),
        frame.y + 0,
    ),
    "filtered": lambda frame: ((filtered := frame[frame.a > -1])[FEATURES], filtered.y),
    "repartitioned": lambda frame: (frame[FEATURES], frame.y.repartition(npartitions=3)),
    "array and series": lambda frame: (frame[FEATURES].values, frame.y),
    "converted": lambda frame: (frame[FEATURES].to_dask_array(True), frame.y.to_dask_array(True)),
}


def assert_exact_fit(rows, targets):
    model = rs.Ridge(1e-9).fit(rows, targets)
    assert model.coef_ == pytest.approx(COEFFICIENTS)
    assert model.score(rows, targets) == pytest.approx(1)


def fit_exact_model():
    return rs.Ridge(1e-9).fit(TABLE[FEATURES], TABLE.y)


@pytest.mark.parametrize("operation", ["merge", "shuffle"])
def test_score_is_aligned_after_disk_based_shuffle(operation):
    frame = make_merged_frame() if operation == "merge" else dd.from_pandas(TABLE, 8).shuffle("key")
    model = fit_exact_model()
    for name in ("projections", "transformed", "filtered", "repartitioned"):
        assert model.score(*SPLITS[name](frame)) == pytest.approx(1)
    with pytest.raises(ValueError, match="converted to Dask arrays separately"):
        model.score(frame[FEATURES].values, frame.y.values)
    with pytest.raises(ValueError, match="converted to Dask arrays separately"):
        model.fit(frame[FEATURES].values, frame.y)
    table = frame[[*FEATURES, "y"]].values
    assert rs.Ridge(1e-9).fit(X, TABLE.y).score(table[:, :2], table[:, 2]) == pytest.approx(1)


def test_merge_is_evaluated_once_if_projection_pushdown_would_duplicate_it():
    frame = make_merged_frame()
    tasks = build_partition_tasks(print, frame.add_prefix("x_")[["x_a", "x_b"]], y=frame.y)
    names = {key[0] for key in tasks.graph if isinstance(key, tuple)}
    assert sum(name.startswith("zpartd") for name in names) == 2  # one for each side of the merge


def test_varying_row_counts_raise_if_columns_must_be_repartitioned():
    def drop_rows(partition):
        CALL_COUNTS["drop"] += 1
        return partition[CALL_COUNTS["drop"] % 50 :]

    frame = dd.from_pandas(TABLE, 4).map_partitions(lambda p: drop_rows(p), meta=TABLE[:0])
    with pytest.raises(ValueError, match="when its rows were counted"):
        fit_exact_model().score(frame[FEATURES], frame.y.repartition(npartitions=3))


@pytest.mark.parametrize("row_counts", [(0, 5, 0, 7), (12,), (1, 11, 0), (4, 4, 4)])
def test_columns_are_repartitioned_like_rows(row_counts):
    rows = da.from_array(np.arange(12.0)[:, None], (row_counts, 1))
    column = da.from_array(np.arange(12.0), ((0, 4, 3, 0, 5),))
    tasks = build_partition_tasks(lambda *arguments: arguments, rows, y=column, offset=range(12))
    for _, partition, y, offset in compute_keys(tasks.graph, tasks.keys):
        assert partition[:, 0].tolist() == y.tolist() == offset.tolist()


class TestSharedCluster:
    @pytest.mark.parametrize("split", SPLITS)
    def test_nondeterministic_frame_is_aligned(self, client, split):
        assert_exact_fit(*SPLITS[split](make_permuted_frame()))

    def test_nondeterministic_array_is_aligned(self, client):
        assert_exact_fit(*split_permuted_array())

    def test_merged_frame_is_aligned(self, client):
        assert_exact_fit(*SPLITS["projections"](make_merged_frame()))

    @pytest.mark.parametrize("covariance", ["classical", "robust", "cluster"])
    def test_summary_matches_memory(self, client, covariance):
        table = TABLE.assign(g=[f"g{k % 30}" for k in range(ROW_COUNT)], w=TABLE.key % 3)
        table["y"] += np.sin(table.key)
        model = rs.LinearRegression().fit(table[FEATURES], table.y, table.w)
        expected, actual = (
            rs.summarize_fit(
                *(model, t[FEATURES], t.y),
                covariance=covariance,
                clusters=t.g if covariance == "cluster" else None,
                sample_weight=t.w,
            )
            for t in (table, make_permuted_frame(table))
        )
        assert actual.standard_errors == pytest.approx(expected.standard_errors, rel=1e-9)
        assert (actual.row_count, actual.aic) == pytest.approx((160, expected.aic))

    def test_weights_and_offsets_share_one_evaluation(self, client):
        random = np.random.default_rng(1)
        table = TABLE.assign(w=random.uniform(0, 3, ROW_COUNT), o=random.normal(size=ROW_COUNT))
        table["y"] = random.poisson(np.exp(table.a / 2 + table.o))
        frame = make_permuted_frame(table)
        lazy, eager = ((t[FEATURES], t.y, t.w, t.o) for t in (frame, table))
        expected = rs.PoissonRegressor(tol=1e-12).fit(*eager)
        CALL_COUNTS.clear()
        model = rs.PoissonRegressor(tol=1e-12).fit(*lazy)
        assert model.coef_ == pytest.approx(expected.coef_, abs=1e-5)
        assert model.score(*lazy) == pytest.approx(expected.score(*eager), abs=1e-5)
        assert CALL_COUNTS["permute"] == 2 * frame.npartitions
        predictions = model.predict(frame[FEATURES], frame.o).compute()
        assert np.sort(predictions) == pytest.approx(np.sort(model.predict(eager[0], table.o)))
        with pytest.raises(ValueError, match="fitted with an offset"):
            model.predict(frame[FEATURES])

    def test_projected_parquet_partitions(self, client, tmp_path, monkeypatch):
        dd.from_pandas(TABLE, 8).to_parquet(tmp_path)
        frame, read_columns = dd.read_parquet(tmp_path), set()
        engine = dd.io.parquet.arrow.ArrowDatasetEngine
        read_partition = engine.read_partition.__func__

        def record_columns(cls, filesystem, pieces, columns, *arguments, **options):
            read_columns.update(columns)
            return read_partition(cls, filesystem, pieces, columns, *arguments, **options)

        monkeypatch.setattr(engine, "read_partition", classmethod(record_columns))
        assert frame.y.optimize().npartitions < frame.npartitions
        assert_exact_fit(frame[FEATURES], frame.y)
        assert_exact_fit(frame[FEATURES].values, frame.y)
        assert read_columns == {"a", "b", "y"}
        model = fit_exact_model()
        for offset in (frame.y, TABLE.y):
            predictions = model.predict(frame[FEATURES], offset)
            assert predictions.npartitions == frame.npartitions
            assert predictions.compute() == pytest.approx(2 * TABLE.y.to_numpy())

    def test_sparse_and_temporal_partitions(self, client):
        sparse_table = TABLE[FEATURES].astype(pd.SparseDtype(float, 0))
        assert_exact_fit(dd.from_pandas(sparse_table, 2), TABLE.y)
        frame = dd.from_pandas(TABLE.assign(delay=pd.Timedelta(seconds=1)), 2)
        assert rs.Ridge().fit(frame[["a", "delay"]], frame.y).schema_.means[1] == 1
        with pytest.raises(ValueError, match="Column 'delay' of y"):
            rs.Ridge().fit(frame[FEATURES], frame.delay)

    @pytest.mark.parametrize(
        "error_type",
        [TimeoutError, CommClosedError, KeyError, RuntimeError, concurrent.futures.CancelledError],
    )
    def test_partition_exception_propagates_without_retry(self, client, caplog, error_type):
        def read_partition():
            raise error_type("unreadable partition")

        rows = da.from_delayed(dask.delayed(read_partition)(), X.shape, float)
        with pytest.raises(error_type, match="unreadable partition"):
            rs.Ridge().fit(rows, TABLE.y)
        assert "A worker was lost" not in caplog.text

    def test_fit_leaves_no_tasks(self, client):
        rs.Ridge().fit(da.from_array(X, (60, 2)), TABLE.y)
        assert not any(w.state.long_running for w in client.cluster.workers.values())
        wait_until(lambda: not any("hold_worker" in str(k) for k in client.cluster.scheduler.tasks))


WORKER_LOSS = {}


def generate_partition(index):
    """Negate y until a worker that holds results has been closed, by the first call."""
    cluster = WORKER_LOSS["cluster"]
    if WORKER_LOSS["lock"].acquire(blocking=False):
        others = [worker for worker in cluster.workers.values() if worker is not get_worker()]
        wait_until(lambda: all("reshuffle-partition" in str(list(w.data)) for w in others))
        wait_until(lambda: all(cluster.scheduler.workers[w.address].has_what for w in others))
        cluster.sync(others[0].close, executor_wait=False)
        wait_until(lambda: len(cluster.scheduler.workers) == 2)
        WORKER_LOSS["sign"] = 1
    partition = TABLE[index::12]
    return partition.assign(y=partition.y * WORKER_LOSS["sign"])


@pytest.mark.parametrize("method", ["fit", "score"])
def test_worker_loss_discards_partial_evaluation(method, caplog):
    with start_client(3) as client:
        WORKER_LOSS.update(cluster=client.cluster, lock=threading.Lock(), sign=-1)
        frame = dd.from_map(generate_partition, range(12), meta=TABLE[:0])
        model = fit_exact_model()
        if method == "fit":
            score = r2_score(TABLE.y, model.fit(frame[FEATURES], frame.y).predict(TABLE[FEATURES]))
        else:
            score = model.score(frame[FEATURES], frame.y)
    assert score == pytest.approx(1)
    assert "A worker was lost" in caplog.text


def fit_on_cluster(source, client, directory):
    if source == "collection":
        return rs.Ridge(1e-9).fit(da.from_array(X, (60, 2)), TABLE.y)
    for index in range(2):
        TABLE[[*FEATURES, "y"]][index::2].to_csv(directory / f"{index}.csv", index=False)
    options = {"loss": "squared", "alpha": 1e-12, "scheduler": client.scheduler.address}
    return rs.fit_files(directory / "*.csv", "y", **options)


@pytest.mark.parametrize("source", ["collection", "files"])
def test_adaptive_cluster_scales_up_from_zero_and_back(source, tmp_path):
    with start_client(0) as client:
        client.cluster.adapt(minimum=0, maximum=2, interval="20ms", wait_count=10)
        assert fit_on_cluster(source, client, tmp_path).coef_ == pytest.approx(COEFFICIENTS)
        wait_until(lambda: not client.nthreads())


@pytest.mark.parametrize("source", ["collection", "files"])
def test_scheduler_counts_workers_as_busy_between_actor_calls(source, tmp_path, monkeypatch):
    exchange, observations = ClusterStorage._exchange_messages, []

    async def inspect_scheduler(dask_scheduler):
        await asyncio.sleep(0.02)
        dask_scheduler.check_idle()  # the first call only records the transition count
        return dask_scheduler.check_idle(), len(dask_scheduler.workers_to_close(target=0))

    def observe_exchange(storage, calls):
        responses = exchange(storage, calls)
        observations.append(storage.client.run_on_scheduler(inspect_scheduler))
        return responses

    monkeypatch.setattr(ClusterStorage, "_exchange_messages", observe_exchange)
    with start_client(2) as client:
        fit_on_cluster(source, client, tmp_path)
    assert set(observations) == {(None, 0)}
