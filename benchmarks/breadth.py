"""Time every public function and command against a baseline, at small and large sizes.

A task takes a size and returns reshuffle's call and the baseline's. Baselines use their own
defaults, so this only detects slow paths; run.py has the comparisons at equal accuracy.
"""

import argparse
import ctypes
import functools
import json
import os
import pickle
import subprocess
import sys
import tempfile
import time
import warnings
from collections import deque
from pathlib import Path

import numpy as np
import pandas as pd
import workloads
from files import SCIKIT_LEARN_SCRIPT
from large import RESHUFFLE_SCRIPT
from scipy import optimize, sparse, special
from scipy.sparse.linalg import svds
from sklearn import datasets, linear_model, metrics, svm
from timing import sample_times

import reshuffle as rs

COLUMN_COUNT, RANK = 20, 14
ROW_COUNTS = 1000, 100_000, 1_000_000
SMALL_ROW_COUNTS = 1000, 20_000, 200_000
RATING_COUNTS = 10_000, 200_000, 2_000_000
TASKS = {}

PREDICT_SCRIPT = """
import pickle, sys
import pandas as pd
model, table = pickle.load(open(sys.argv[1], "rb")), pd.read_csv(sys.argv[2], engine="pyarrow")
pd.Series(model.predict(table.drop(columns="y").to_numpy())).to_csv("out", index=False)
"""
CSV_SCRIPT = """
import pickle, sys
import pandas as pd
model, table = pickle.load(open(sys.argv[1], "rb")), pd.read_csv(sys.argv[2], engine="pyarrow")
X, output = table.drop(columns="y"), table[["x0"]]
output = output.assign(prediction=model.predict(X.to_numpy()))
if sys.argv[3] == "--explain":
    output = output.join((X * model.coef_[0]).add_prefix("contribution_"))
else:
    output[["p0", "p1"]] = model.predict_proba(X.to_numpy())
output.to_csv("out", index=False)
"""
METRICS_SCRIPT = """
from sklearn import metrics
p = model.predict_proba(X.to_numpy())[:, 1]
print(metrics.accuracy_score(y, p > 0.5), metrics.roc_auc_score(y, p), metrics.log_loss(y, p))
"""
EVALUATE_SCRIPT = """
import pickle, sys
import pandas as pd
model, X = pickle.load(open(sys.argv[1], "rb")), pd.read_csv(sys.argv[2], engine="pyarrow")
y = X.pop("y")
"""
HOLDOUT_SCRIPT = """
import pickle, sys
import pandas as pd
from sklearn import linear_model, model_selection
table = pd.read_csv(sys.argv[1], engine="pyarrow")
y = table.pop("y")
X_fit, X, y_fit, y = model_selection.train_test_split(table, y, test_size=0.2, stratify=y)
model = linear_model.LogisticRegression().fit(X_fit.to_numpy(), y_fit)
pickle.dump(model, open("out", "wb"))
"""
TABLE_SCRIPT = """
import pickle, sys
import pandas as pd
from sklearn.linear_model import LogisticRegression
table = pd.read_csv(sys.argv[1], engine="pyarrow")
y = table.pop("y")
pickle.dump(LogisticRegression().fit(table, y), open("out", "wb"))
"""
EXPORT_SCRIPT = """
import json, pickle
model = pickle.load(open("pickle", "rb"))
indices = model.coef_[0].nonzero()[0]
document = {"names": indices.tolist(), "coefficients": model.coef_[:, indices].tolist()}
open("out", "w").write(json.dumps(document))
"""
SVD_SCRIPT = f"""
import pickle, sys
import pandas as pd
from scipy.sparse import coo_array, linalg
user, item, rating = pd.read_csv(sys.argv[1], engine="pyarrow").to_numpy().T
matrix = coo_array((rating - rating.mean(), (user.astype(int), item.astype(int)))).tocsr()
pickle.dump(linalg.svds(matrix, {RANK}, rng=0), open("out", "wb"))
"""
RECOMMEND_SCRIPT = """
import pickle, sys
import numpy as np, pandas as pd
users, items = pickle.load(open(sys.argv[1], "rb"))
parts = np.array_split(users, 1 + len(users) // 500)
best = [np.argpartition(part @ items.T, -10)[:, -10:] for part in parts]
pd.Series(np.concatenate(best).ravel()).to_csv("out")
"""


def register_task(name, baseline, sizes=ROW_COUNTS):
    return lambda prepare: TASKS.setdefault(name, (baseline, sizes, prepare)) and prepare


@functools.cache
def build_rows(size):
    X, positive = workloads.build_tall(size, COLUMN_COUNT)
    random, means = np.random.default_rng(0), np.exp(X[:, :4].mean(axis=1))
    return X.round(4), positive * 1, random.poisson(means) * 1.0, random.gamma(2, means / 2)


@functools.cache
def build_ratings(size):
    return workloads.build_skewed_ratings(size)


@functools.cache
def fit_completion(size):
    return rs.MatrixCompletion(RANK).fit(*build_ratings(size))


@functools.cache
def write_data_file(size, suffix):
    path, (X, y, *_) = f"{size}.{suffix}", build_rows(size)
    if suffix == "svm":
        datasets.dump_svmlight_file(X, y, path, zero_based=False)
    else:
        pd.DataFrame(X).add_prefix("x").assign(y=y).to_csv(path, index=False)
    return path


def write_pickle(value, path="pickle"):
    with open(path, "wb") as file:
        pickle.dump(value, file)
        os.fsync(file.fileno())
    return path


def create_process_call(*arguments):
    command = [sys.executable, *map(str, arguments)]
    return lambda: subprocess.run(command, check=True, capture_output=True, text=True)


def create_command_call(*arguments):
    return create_process_call("-c", RESHUFFLE_SCRIPT, *arguments)


def register_fit_task(name, peer, target, sizes=ROW_COUNTS, **parameters):
    @register_task(f"`{name}.fit`", f"`{peer.__name__}`", sizes)
    def prepare_fit(size):
        X, y = build_rows(size)[0], build_rows(size)[target]
        return [functools.partial(cls(**parameters).fit, X, y) for cls in (getattr(rs, name), peer)]


register_fit_task("LogisticRegression", linear_model.LogisticRegression, 1)
register_fit_task("LinearSVC", svm.LinearSVC, 1)
register_fit_task("Ridge", linear_model.Ridge, 2)
register_fit_task("Lasso", linear_model.Lasso, 2, alpha=0.01)
register_fit_task("ElasticNet", linear_model.ElasticNet, 2, alpha=0.01)
register_fit_task("PoissonRegressor", linear_model.PoissonRegressor, 2, alpha=1e-4)
register_fit_task("Huber", linear_model.HuberRegressor, 2, alpha=1e-4)
register_fit_task("LinearRegression", linear_model.LinearRegression, 2)
register_fit_task("TweedieRegressor", linear_model.TweedieRegressor, 2, power=1.5, alpha=1e-4)
register_fit_task("GammaRegressor", linear_model.GammaRegressor, 3, alpha=1e-4)
register_fit_task("LinearSVR", svm.LinearSVR, 3, SMALL_ROW_COUNTS)
register_fit_task("QuantileRegressor", linear_model.QuantileRegressor, 3, (100, 1000, 10_000))
register_fit_task("RidgeCV", linear_model.RidgeCV, 2)
register_fit_task("LassoCV", linear_model.LassoCV, 2)
register_fit_task("ElasticNetCV", linear_model.ElasticNetCV, 2)
register_fit_task("LogisticRegressionCV", linear_model.LogisticRegressionCV, 1, SMALL_ROW_COUNTS)


@register_task("`NegativeBinomialRegressor.fit`", "scikit-learn's `PoissonRegressor`")
def prepare_negative_binomial(size):
    X, y = build_rows(size)[::2]
    classes = rs.NegativeBinomialRegressor, linear_model.PoissonRegressor
    return [functools.partial(cls(alpha=1e-4).fit, X, y) for cls in classes]


@register_task("`summarize_fit`", "an inverse Hessian in NumPy")
def prepare_summarize(size):
    X, y = build_rows(size)[:2]
    model = rs.LogisticRegression(alpha=0).fit(X, y)

    def compute_standard_errors():
        rows = np.column_stack([X, np.ones(size)])
        p = special.expit(rows @ np.append(model.coef_, model.intercept_))
        return np.linalg.inv(rows.T * (p * (1 - p)) @ rows).diagonal() ** 0.5

    return lambda: rs.summarize_fit(model, X, y), compute_standard_errors


def fit_classifiers(X, y):
    return [module.LogisticRegression().fit(X, y) for module in (rs, linear_model)]


def register_method_task(method, sizes):
    @register_task(f"`{method}`", "scikit-learn's", sizes)
    def prepare_method(size):
        data = [part[:size] for part in build_rows(max(size, 1000))[: 1 + (method == "score")]]
        return [
            functools.partial(getattr(m, method), *data)
            for m in fit_classifiers(*build_rows(1000)[:2])
        ]


register_method_task("predict", (1, *ROW_COUNTS[1:]))
register_method_task("predict_proba", (1, *ROW_COUNTS[1:]))
register_method_task("score", ROW_COUNTS)


@register_task("`evaluate_model`, two classes", "AUC, log loss and accuracy")
def prepare_evaluate_classifier(size):
    (X, y, *_), (ours, theirs) = build_rows(size), fit_classifiers(*build_rows(1000)[:2])

    def compute_metrics():
        probabilities = theirs.predict_proba(X)[:, 1]
        metrics.accuracy_score(y, probabilities > 0.5)
        return metrics.roc_auc_score(y, probabilities), metrics.log_loss(y, probabilities)

    return lambda: rs.evaluate_model(ours, X, y), compute_metrics


@register_task("`evaluate_model`, ten classes", "AUC, log loss and accuracy", SMALL_ROW_COUNTS)
def prepare_evaluate_many_classes(size):
    X = build_rows(size)[0]
    y = (X[:, :10] + X[:, 10:]).argmax(axis=1)
    ours, theirs = fit_classifiers(X[:1000], y[:1000])

    def compute_metrics():
        probabilities = theirs.predict_proba(X)
        metrics.accuracy_score(y, probabilities.argmax(axis=1))
        metrics.roc_auc_score(y, probabilities, multi_class="ovr")
        return metrics.log_loss(y, probabilities)

    return lambda: rs.evaluate_model(ours, X, y), compute_metrics


@register_task("`evaluate_model`, Poisson", "deviance, RMSE, MAE and R2")
def prepare_evaluate_regressor(size):
    X, y = build_rows(size)[::2]
    ours, theirs = (
        m.PoissonRegressor(alpha=0.01).fit(X[:1000], y[:1000]) for m in (rs, linear_model)
    )
    names = "mean_poisson_deviance", "root_mean_squared_error", "mean_absolute_error", "r2_score"

    def compute_metrics():
        predictions = theirs.predict(X)
        return [getattr(metrics, name)(y, predictions) for name in names]

    return lambda: rs.evaluate_model(ours, X, y), compute_metrics


@register_task("`explain_predictions`", "a product in pandas")
def prepare_explain_predictions(size):
    X, (model, _) = build_rows(size)[0], fit_classifiers(*build_rows(1000)[:2])
    return (
        lambda: model.explain_predictions(X),
        lambda: (pd.DataFrame(X) * model.coef_[0]).assign(intercept=model.intercept_[0]),
    )


@register_task("`rank_columns`", "`std` in NumPy")
def prepare_rank_columns(size):
    X, (model, _) = build_rows(size)[0], fit_classifiers(*build_rows(1000)[:2])
    return lambda: rs.rank_columns(model, X), lambda: (X.std(axis=0) * abs(model.coef_)).argsort()


def fit_wide_models(size):
    X = sparse.random_array((1000, size), density=10 / size, format="csr", rng=0)
    return fit_classifiers(X, np.arange(1000) % 2)


@register_task("`save`, by columns", "pickle and fsync")
def prepare_save(size):
    ours, theirs = fit_wide_models(size)
    return lambda: rs.save(ours, "model"), lambda: write_pickle(theirs)


@register_task("`export_model`, JSON, by columns", "`json.dumps` and fsync")
def prepare_export(size):
    ours, theirs = fit_wide_models(size)

    def write_json():
        indices = np.flatnonzero(theirs.coef_[0])
        names, values = list(map(str, indices.tolist())), theirs.coef_[:, indices].tolist()
        with open("theirs.json", "w") as file:
            file.write(json.dumps({"names": names, "coefficients": values}))
            file.flush()
            os.fsync(file.fileno())

    return lambda: rs.export_model(ours, "model.json"), write_json


@register_task("`load`, by columns", "pickle")
def prepare_load(size):
    for call in prepare_save(size):
        call()
    return lambda: rs.load("model"), lambda: pickle.loads(Path("pickle").read_bytes())


@register_task("`read_libsvm`", "`load_svmlight_file`", SMALL_ROW_COUNTS)
def prepare_read_libsvm(size):
    path = write_data_file(size, "svm")
    return lambda: rs.read_libsvm(path), lambda: datasets.load_svmlight_file(path)


@register_task("`fit_files`, CSV", "pandas and scikit-learn")
def prepare_fit_files(size):
    path = write_data_file(size, "csv")

    def fit_baseline():
        table = pd.read_csv(path, engine="pyarrow")
        linear_model.LogisticRegression().fit(table.drop(columns="y"), table["y"])

    return lambda: rs.fit_files(path, "y"), fit_baseline


@register_task("`minimize`, `Linear`, 5 SGD epochs", "`SGDClassifier`")
def prepare_sgd(size):
    X, y = build_rows(size)[:2]
    peer = linear_model.SGDClassifier("log_loss", max_iter=5, tol=None)
    return lambda: rs.minimize(rs.Linear(X, y), method="sgd", epochs=5), lambda: peer.fit(X, y)


@register_task("`minimize`, `Quadratic`", "SciPy's L-BFGS")
def prepare_quadratic(size):
    b = build_rows(size)[0]
    A = 1 + np.abs(b)

    def compute_value_and_gradient(x):
        return ((A @ (x * x)) / 2 + b @ x).mean(), (A * x + b).mean(axis=0)

    start = np.zeros(COLUMN_COUNT)
    return (
        lambda: rs.minimize(rs.Quadratic(A, b)),
        lambda: optimize.minimize(compute_value_and_gradient, start, jac=True, method="L-BFGS-B"),
    )


@register_task("`penalty_path`, lasso", "`lasso_path`")
def prepare_penalty_path(size):
    X, y = build_rows(size)[::2]
    alphas = np.geomspace(1, 1e-4, 16)
    return (
        lambda: rs.penalty_path(
            rs.Linear(X, y, "squared", l1_ratio=1, fit_intercept=False), alphas
        ),
        lambda: linear_model.lasso_path(X, y, alphas=alphas),
    )


@register_task("`cross_validate`, logistic", "`LogisticRegressionCV`", SMALL_ROW_COUNTS)
def prepare_cross_validate(size):
    X, y = build_rows(size)[:2]
    costs = np.geomspace(1e-4, 1e4, 10)
    return (
        lambda: rs.cross_validate(rs.Linear(X, y), 5, 1 / (costs * size)),
        lambda: linear_model.LogisticRegressionCV(Cs=costs, cv=5).fit(X, y),
    )


@register_task("`compare`, one step", "`SGDClassifier`, as many epochs", SMALL_ROW_COUNTS)
def prepare_compare(size):
    X, y = build_rows(size)[:2]
    problem = rs.Linear(X, y, alpha=0.01, fit_intercept=False)
    peer = linear_model.SGDClassifier("log_loss", max_iter=2 * 4 * 8, tol=None)
    orders = "reshuffle", "replacement"
    return lambda: rs.compare(problem, orders, [8], runs=4, step=1e-3), lambda: peer.fit(X, y)


@register_task("`theory.constants` and `theorems`", "`LogisticRegression`")
def prepare_theory(size):
    X, y = build_rows(size)[:2]
    problem = rs.Linear(X, y, alpha=0.01, fit_intercept=False)
    return (
        lambda: rs.theory.theorems(rs.theory.constants(problem), 1000),
        lambda: linear_model.LogisticRegression().fit(X, y),
    )


@register_task("`MatrixCompletion.fit`", "SciPy's `svds`", RATING_COUNTS)
def prepare_completion_fit(size):
    pairs, ratings = build_ratings(size)
    return (
        lambda: rs.MatrixCompletion(RANK).fit(pairs, ratings),
        lambda: svds(sparse.coo_array((ratings - ratings.mean(), pairs.T)).tocsr(), RANK, rng=0),
    )


def generate_factors(size):
    random = np.random.default_rng(0)
    return [random.random((ids.max() + 1, RANK), np.float32) for ids in build_ratings(size)[0].T]


@register_task("`MatrixCompletion.predict`", "NumPy on bare factors", RATING_COUNTS)
def prepare_completion_predict(size):
    pairs, model, (users, items) = (
        build_ratings(size)[0],
        fit_completion(size),
        generate_factors(size),
    )
    return (
        lambda: model.predict(pairs),
        lambda: np.einsum("ij,ij->i", users[pairs[:, 0]], items[pairs[:, 1]]),
    )


@register_task("`recommend`, 100 users", "NumPy on bare factors", RATING_COUNTS)
def prepare_recommend(size):
    model, (users, items) = fit_completion(size), generate_factors(size)
    return (
        lambda: model.recommend(model.users_[:100]),
        lambda: np.argpartition(users[:100] @ items.T, -10)[:, -10:],
    )


@register_task("`Permutation`", "NumPy's", (1000, 10**6, 10**7))
def prepare_permutation(size):
    return lambda: rs.Permutation(size)[:], lambda: np.random.default_rng(0).permutation(size)


@register_task("`Sampler`", "`RandomSampler`")
def prepare_sampler(size):
    from torch.utils.data import RandomSampler

    return lambda: deque(rs.Sampler(size), 0), lambda: deque(RandomSampler(range(size)), 0)


@register_task("`import reshuffle`", "bare Python", (0,))
def prepare_import(_):
    return create_process_call("-c", "import reshuffle"), create_process_call("-c", "")


@register_task("Importing an estimator", "scikit-learn's", (0,))
def prepare_estimator_import(_):
    return [
        create_process_call("-c", f"from {m} import Ridge")
        for m in ("reshuffle", "sklearn.linear_model")
    ]


@register_task("`reshuffle --help`", "`import typer`", (0,))
def prepare_help_command(_):
    return create_command_call("--help"), create_process_call("-c", "import typer")


@register_task("`reshuffle fit`, LIBSVM", "a scikit-learn script", SMALL_ROW_COUNTS)
def prepare_fit_libsvm_command(size):
    path = write_data_file(size, "svm")
    return create_command_call("fit", path, "-o", "model"), create_process_call(
        "-c", SCIKIT_LEARN_SCRIPT, path, "out"
    )


@register_task("`reshuffle fit`, CSV", "a scikit-learn script")
def prepare_fit_csv_command(size):
    path = write_data_file(size, "csv")
    return create_command_call("fit", path, "--target", "y", "-o", "model"), create_process_call(
        "-c", TABLE_SCRIPT, path
    )


@register_task("`reshuffle fit --holdout`", "a scikit-learn script")
def prepare_holdout_command(size):
    path = write_data_file(size, "csv")
    return (
        create_command_call("fit", path, "--target", "y", "--holdout", 0.2, "-o", "model"),
        create_process_call("-c", HOLDOUT_SCRIPT + METRICS_SCRIPT, path),
    )


def register_model_command_task(name, script, command, *options):
    @register_task(name, "a scikit-learn script")
    def prepare_model_command(size):
        path = write_data_file(size, "csv")
        theirs = write_pickle(fit_classifiers(*build_rows(1000)[:2])[1])
        rs.save(rs.fit_files(write_data_file(1000, "csv"), "y"), "model")
        return (
            create_command_call(command, "model", path, *options),
            create_process_call("-c", script, theirs, path, *options),
        )


register_model_command_task("`reshuffle predict`, CSV", PREDICT_SCRIPT, "predict", "-o", "out")
for flag in "--proba", "--explain":
    register_model_command_task(
        f"`reshuffle predict --keep {flag}`",
        CSV_SCRIPT,
        "predict",
        flag,
        "--keep",
        "x0",
        "-o",
        "out",
    )
register_model_command_task("`reshuffle evaluate`", EVALUATE_SCRIPT + METRICS_SCRIPT, "evaluate")


@register_task("`reshuffle summarize`", "`reshuffle fit`")
def prepare_summarize_command(size):
    path = write_data_file(size, "csv")
    fit = create_command_call("fit", path, "--target", "y", "--alpha", 0, "-o", "model")
    fit()
    return create_command_call("summarize", "model", path), fit


@register_task("`reshuffle path`, 50 penalties", "`reshuffle fit`", SMALL_ROW_COUNTS)
def prepare_path_command(size):
    options = write_data_file(size, "csv"), "--target", "y", "--l1-ratio", 1
    return create_command_call("path", *options), create_command_call(
        "fit", *options, "-o", "model"
    )


@register_task("`reshuffle show`, by columns", "unpickling scikit-learn's")
def prepare_show_command(size):
    for call in prepare_save(size):
        call()
    script = "import pickle; print(pickle.load(open('pickle', 'rb')))"
    return create_command_call("show", "model"), create_process_call("-c", script)


@register_task("`reshuffle export`, JSON, by columns", "a scikit-learn script")
def prepare_export_command(size):
    for call in prepare_save(size):
        call()
    ours = create_command_call("export", "model", "-o", "model.json")
    return ours, create_process_call("-c", EXPORT_SCRIPT)


@register_task("`reshuffle factorize`", "a script with `svds`", RATING_COUNTS)
def prepare_factorize_command(size):
    pairs, ratings = build_ratings(size)
    pd.DataFrame(pairs, columns=["user", "item"]).assign(rating=ratings).to_csv(
        "r.csv", index=False
    )
    return create_command_call("factorize", "r.csv", "-o", "model"), create_process_call(
        "-c", SVD_SCRIPT, "r.csv"
    )


@register_task("`reshuffle recommend`", "a NumPy script", RATING_COUNTS)
def prepare_recommend_command(size):
    rs.save(fit_completion(size), "model")
    theirs = create_process_call("-c", RECOMMEND_SCRIPT, write_pickle(generate_factors(size)))
    return create_command_call("recommend", "model", "-o", "out"), theirs


@register_task("`reshuffle compare`, 8 epochs", "`reshuffle fit`", (1000, 2000, 20_000))
def prepare_compare_command(size):
    path = write_data_file(size, "svm")
    return create_command_call("compare", path, "-o", "out", "--epochs", 8), create_command_call(
        "fit", path, "-o", "model"
    )


def measure_min_seconds(call):
    """Return the minimum of up to 200 calls in about 0.5 s, after one that loads the kernels."""
    call()
    (times,) = sample_times([call], 200, time_budget=0.5)
    time.sleep(0.15)  # a baseline's BLAS threads busy-wait after a call
    return min(times)


def measure_peak_megabytes(call):
    """Return the peak resident memory that `call` adds, or a subprocess's total."""

    def read_status(field):
        return int(Path("/proc/self/status").read_text().split(field)[1].split()[0])

    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")
    before, result = read_status("VmRSS:"), call()
    if isinstance(result, subprocess.CompletedProcess):
        return f"{int(result.stderr.split()[-1]) / 1024:.0f}" if result.stderr else ""
    return f"{(read_status('VmHWM:') - before) / 1024:.0f}"


def measure_task(name):
    baseline, sizes, prepare = TASKS[name]
    cells, times = [], []
    for size in sizes:
        ours, theirs = prepare(size)
        times.append(measure_min_seconds(ours))
        if size in (sizes[0], sizes[-1]):
            ratio = measure_min_seconds(theirs) / times[-1]
            cells.append(f"{f'{size:,}: ' * bool(size)}{float(f'{1e3 * times[-1]:.3g}'):g}")
            cells.append(f"{ratio:.1f}x")
    growth = f"{times[2] / times[1]:.1f}x" if len(sizes) > 1 else ""
    return [name, baseline, *[*cells, "", ""][:4], measure_peak_megabytes(ours), growth]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*", default=[""], help="run tasks whose name has one")
    words = parser.parse_args().words
    warnings.simplefilter("ignore")
    print("| Task | Baseline | Small: ms | Ratio | Large: ms | Ratio | Peak MB | Growth |")
    print(f"|---|---|{'--:|' * 6}")
    for name in TASKS:
        if any(word in name for word in words):
            print(f"| {' | '.join(measure_task(name))} |", flush=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as directory:
        os.chdir(directory)
        main()
