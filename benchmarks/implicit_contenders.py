"""reshuffle and `implicit` behind one interface, and the tasks that each runs in its own process.

reshuffle starts from raw pairs and returns ids. `implicit` receives its CSR matrix ready made.
"""

import json
import sys
import warnings
from functools import partial
from pathlib import Path

import numpy as np
from scipy import sparse
from timing import sample_times, time_call

THREAD_COUNT, LIST_LENGTH, MAX_TEST_USERS = 2, 10, 5000
EPOCH_COUNTS = (1, 2, 3, 4, 5, 6, 7, 8, 10, 12, 15)


class Split:
    """The training pairs of a file of `write_split`, and the metric that all tools share."""

    def __init__(self, path, pair_count=None):
        with np.load(path) as arrays:
            pairs, counts, test, shape = (arrays[k] for k in ("pairs", "counts", "test", "shape"))
        if pair_count:  # the first users, with their items renumbered
            rows = np.argsort(pairs[:, 0], kind="stable")[:pair_count]
            codes = [np.unique(ids, return_inverse=True)[1] for ids in pairs[rows].T]
            pairs, counts = np.column_stack(codes), counts[rows]
            shape = pairs.max(axis=0) + 1
        self.pairs, self.counts, self.shape = pairs, counts, tuple(shape)
        test = test[test[:, 0] < MAX_TEST_USERS]
        self.test_keys = test[:, 0].astype(np.int64) * shape[1] + test[:, 1]
        self.test_users, self.test_counts = np.unique(test[:, 0], return_counts=True)

    def compute_ndcg(self, top_items):
        """Return the mean NDCG of a list for each of `test_users`, with binary relevance."""
        keys = self.test_users[:, None].astype(np.int64) * self.shape[1] + np.array(top_items)
        discounts = 1 / np.log2(2 + np.arange(LIST_LENGTH))
        ideal_gains = discounts.cumsum()[np.minimum(self.test_counts, LIST_LENGTH) - 1]
        return float(np.mean(np.isin(keys, self.test_keys) @ discounts / ideal_gains))


class Reshuffle:
    def __init__(self, split):
        import reshuffle as rs

        warnings.simplefilter("ignore", rs.ConvergenceWarning)
        self.split = split
        self.create_model = partial(rs.MatrixCompletion, implicit=True, n_jobs=THREAD_COUNT)

    def fit_model(self, epochs=500, **settings):
        model = self.create_model(max_iter=epochs, **settings)
        return model.fit(self.split.pairs, self.split.counts)

    def iterate_fits(self, settings):
        return ((epochs, self.fit_model(epochs, **settings)) for epochs in EPOCH_COUNTS)

    def prepare_lists(self, model, users):
        return partial(model.recommend, users)

    def prepare_history(self, model, user):
        return partial(model.recommend, history=self.split.pairs[self.split.pairs[:, 0] == user, 1])

    def prepare_similar_items(self, model, item):
        return partial(model.find_similar_items, item)


class Implicit:
    def __init__(self, split):
        import implicit
        from threadpoolctl import threadpool_limits

        threadpool_limits(1, "blas")  # as its documentation asks
        self.split, self.library = split, implicit
        counts = split.counts / np.median(split.counts)
        self.matrix = sparse.csr_matrix((counts, split.pairs.T), split.shape)

    def fit_model(self, epochs=None, method="als", rank=100, **settings):
        classes = {
            "als": self.library.als.AlternatingLeastSquares,
            "bpr": self.library.bpr.BayesianPersonalizedRanking,
        }
        settings |= {"iterations": epochs} if epochs else {}
        model = classes[method](rank, num_threads=THREAD_COUNT, random_state=0, **settings)
        model.fit(self.matrix, show_progress=False)
        return model

    def iterate_fits(self, settings):
        model = self.fit_model(1, **settings)
        for epochs in range(1, EPOCH_COUNTS[-1] + 1):
            yield epochs, model
            model.fit(self.matrix, show_progress=False)  # continues for one more epoch

    def prepare_lists(self, model, users):
        rows = self.matrix[users]
        return lambda: model.recommend(users, rows)[0]

    def prepare_history(self, model, user):
        return partial(model.recommend, user, self.matrix[user], recalculate_user=True)

    def prepare_similar_items(self, model, item):
        return partial(model.similar_items, item)


def score_model(tool, model):
    return tool.split.compute_ndcg(tool.prepare_lists(model, tool.split.test_users)())


def time_fastest(function, max_repeats=7, time_budget=1):
    return min(sample_times([function], max_repeats, time_budget)[0])


def run_grid(tool, grid):
    """Return the NDCG and the seconds of a fit at each setting. A lone fit is repeated."""
    records = []
    for settings in grid:
        seconds, model = time_call(tool.fit_model, **settings)
        if len(grid) == 1:
            seconds = time_fastest(partial(tool.fit_model, **settings))
        record = {"settings": settings, "seconds": seconds, "ndcg": score_model(tool, model)}
        if isinstance(tool, Reshuffle):
            record["settings"] = {
                "rank": model.factors_.item_factors.shape[1],
                "alpha": round(model.alpha_, 1),
                "confidence": model.confidence_,
            }
        records.append(record)
    return records


def reach_target(tool, grid, target):
    """Return the fastest fit that reaches the NDCG `target`, over the grid and the epoch counts."""
    records = []
    for settings in grid:
        for epochs, model in tool.iterate_fits(settings):
            if (ndcg := score_model(tool, model)) >= target:
                seconds = time_fastest(partial(tool.fit_model, epochs, **settings))
                settings = settings | {"epochs": epochs}
                records.append({"settings": settings, "seconds": seconds, "ndcg": ndcg})
                break
    return min(records, key=lambda record: record["seconds"], default=None)


def read_memory_status(field):
    return int(Path("/proc/self/status").read_text().partition(f"{field}:")[2].split()[0]) * 1024


def list_for_all_users(tool, settings):
    """Return the seconds and the added peak memory of a model's first call."""
    models = [tool.fit_model(**settings)]
    call = tool.prepare_lists(models[0], np.unique(tool.split.pairs[:, 0]))
    if isinstance(tool, Reshuffle):  # loads the kernel, without building this model's index
        tool.create_model(2).fit([(0, 0), (1, 1)]).recommend(0)
    Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    initial_bytes = read_memory_status("VmRSS")
    seconds, _ = time_call(call)
    return {"seconds": seconds, "bytes": read_memory_status("VmHWM") - initial_bytes}


def time_small_calls(tool, settings):
    model = tool.fit_model(**settings)
    calls = {
        "Fit, defaults": tool.fit_model,
        "Fit, rank 32, 5 epochs": partial(tool.fit_model, **settings),
        "Top 10 for one user": tool.prepare_lists(model, 0),
        "Top 10 for one history": tool.prepare_history(model, 0),
        "10 similar items": tool.prepare_similar_items(model, 0),
    }
    for call in calls.values():
        call()
    return {name: time_fastest(call, 200, 0.5) for name, call in calls.items()}


if __name__ == "__main__":
    request = json.loads(sys.argv[1])
    split = Split(request["path"], request["pair_count"])
    tool = {"reshuffle": Reshuffle, "implicit": Implicit}[request["tool"]](split)
    print(json.dumps(globals()[request["task"]](tool, *request["arguments"])))
