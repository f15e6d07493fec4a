"""Linear probes on float32 tensors: against scikit-learn's array API and `torch.optim.LBFGS`.

Each peer gets the loosest stopping rule that brings it within 1e-6 of the optimum, in float32 or on
a float64 copy that is made in advance. reshuffle has its defaults, and proves its accuracy.
"""

import argparse
import math
import os
import warnings
from functools import cache, partial
from itertools import product

os.environ["SCIPY_ARRAY_API"] = "1"  # SciPy reads it on import

import sklearn
import torch
from reporting import print_header, print_row
from sklearn import linear_model
from timing import sample_times, time_call
from torch.nn import functional
from workloads import EMBEDDING_MODEL, read_glosses

import reshuffle as rs

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
TARGET_EXCESS = 1e-6
MAX_REPEATS, BUDGET_SECONDS, TIMEOUT_SECONDS = 5, 2, 10
TOLERANCES = [10 ** (-k / 2) for k in range(6, 19)]
DTYPES = torch.float32, torch.float64


@cache
def embed_glosses():
    from sentence_transformers import SentenceTransformer

    definitions, topics = zip(*read_glosses(), strict=True)
    model = SentenceTransformer(EMBEDDING_MODEL, device=DEVICE).float()
    X = model.encode(list(definitions), batch_size=1024, convert_to_tensor=True)
    return X.clone(), torch.tensor(topics, device=DEVICE)


def load_noun_glosses():
    X, topics = embed_glosses()
    return X, ((topics >= 3) & (topics < 29)).long()


def create_embeddings(row_count, column_count, class_count):
    """Return uncentred rows whose variances decay as 1 / rank, and noisy classes or numbers."""
    torch.manual_seed(0)
    draw_normal = partial(torch.randn, device=DEVICE)
    scales = torch.arange(1, column_count + 1, device=DEVICE) ** -0.5
    factors = draw_normal(row_count, column_count) * scales
    scores = factors @ draw_normal(column_count, class_count or 1)
    scores -= torch.empty_like(scores).exponential_().log()
    X = (factors + scales) @ torch.linalg.qr(draw_normal(column_count, column_count))[0]
    return X, scores.argmax(dim=1) if class_count else scores[:, 0]


CASES = {
    "glosses45": (embed_glosses, 1),
    "glosses45_weak": (embed_glosses, 0.01),
    "glosses": (load_noun_glosses, 1),
    "classes100": (partial(create_embeddings, 100_000, 768, 100), 1),
    "classes1000": (partial(create_embeddings, 200_000, 512, 1000), 1),
    "tall": (partial(create_embeddings, 1_000_000, 512, 2), 1),
    "wide": (partial(create_embeddings, 15_000, 4096, 2), 1),
    "small": (partial(create_embeddings, 5000, 256, 10), 1),
    "ridge_tall": (partial(create_embeddings, 1_000_000, 512, 0), 1),
    "ridge_wide": (partial(create_embeddings, 50_000, 4096, 0), 1),
}
"""A function that returns X and y, and the weight of the penalty on the summed loss."""


def compute_objective(X, y, alpha, coef, intercept):
    coef, intercept = (torch.as_tensor(v, device=DEVICE).to(X.dtype) for v in (coef, intercept))
    scores = X @ torch.atleast_2d(coef).T + intercept
    if y.is_floating_point():
        loss = functional.mse_loss(scores[:, 0], y.to(X.dtype)) / 2
    elif scores.shape[1] == 1:
        loss = functional.binary_cross_entropy_with_logits(scores[:, 0], y.to(X.dtype))
    else:
        loss = functional.cross_entropy(scores, y)
    return loss + alpha / len(X) * coef.square().sum() / 2


def fit_estimator(module, X, y, alpha, **options):
    cls = module.Ridge if y.is_floating_point() else module.LogisticRegression
    with sklearn.config_context(array_api_dispatch=module is linear_model):
        model = cls(alpha=alpha, **options).fit(X, y.to(X.dtype) if y.is_floating_point() else y)
    return model.coef_, model.intercept_


def create_lbfgs(X, y, alpha, output_count, history_size):
    """Return the parameters, and a function that takes a number of further iterations."""
    shapes = (output_count, X.shape[1]), (output_count,)
    parameters = [X.new_zeros(shape, requires_grad=True) for shape in shapes]
    optimizer = torch.optim.LBFGS(
        parameters, 1, 1, 10**6, 0, 0, history_size=history_size, line_search_fn="strong_wolfe"
    )

    def compute_gradient():
        optimizer.zero_grad()
        (objective := compute_objective(X, y, alpha, *parameters)).backward()
        return objective.detach()

    def run_iterations(iteration_count):
        optimizer.param_groups[0]["max_iter"] = iteration_count
        optimizer.step(compute_gradient)

    return parameters, run_iterations


def measure_fit(fit):
    def run_fit():
        fit()
        torch.accelerator.synchronize() if DEVICE != "cpu" else None

    return min(sample_times([run_fit], MAX_REPEATS, BUDGET_SECONDS)[0])


def measure_lbfgs(create, is_accurate, timeout):
    """Find the fewest iterations that are accurate, and time one call that takes them."""
    (parameters, run_iterations), iteration_count, seconds = create(), 0, 0
    while not is_accurate(*parameters):
        if seconds > 2 * timeout:  # each call of `step` repeats one evaluation
            return math.inf
        step_count = 1 + iteration_count // 30
        seconds += time_call(run_iterations, step_count)[0]
        iteration_count += step_count
    return measure_fit(lambda: create()[1](iteration_count))


def measure_solver(fit, is_accurate, timeout):
    for tol in TOLERANCES:
        seconds, solution = time_call(fit, tol=tol)
        if is_accurate(*solution):
            return measure_fit(partial(fit, tol=tol))
        if seconds > timeout and tol < TOLERANCES[0]:  # the first call may initialise a library
            break
    return math.inf


def compare_case(name):
    load_data, alpha = CASES[name]
    X, y = load_data()
    copies = {dtype: X.to(dtype) for dtype in DTYPES}
    evaluate_solution = torch.no_grad(partial(compute_objective, copies[torch.float64], y, alpha))
    solution = fit_estimator(rs, X, y, alpha, tol=1e-11)
    max_objective = evaluate_solution(*solution) * (1 + TARGET_EXCESS)
    output_count = torch.as_tensor(solution[1]).numel()

    def is_accurate(*solution):
        return bool(evaluate_solution(*solution) <= max_objective)

    assert is_accurate(*fit_estimator(rs, X, y, alpha))
    ours, times = measure_fit(partial(fit_estimator, rs, X, y, alpha)), {}
    solvers = ("cholesky", "svd") if y.is_floating_point() else ("newton-cg", "lbfgs")
    for solver, dtype in product(solvers, reversed(DTYPES)):
        fit = partial(fit_estimator, linear_model, copies[dtype], y, alpha, solver=solver)
        timeout = min([TIMEOUT_SECONDS, *times.values()])
        times[f"scikit-learn {solver}", dtype] = measure_solver(
            partial(fit, max_iter=10_000), is_accurate, timeout
        )
    for history_size, dtype in product((10, 100), reversed(DTYPES)):
        create = partial(create_lbfgs, copies[dtype], y, alpha, output_count, history_size)
        timeout = min([TIMEOUT_SECONDS, *times.values()])
        times[f"LBFGS, history {history_size}", dtype] = measure_lbfgs(create, is_accurate, timeout)
    (peer, dtype), seconds = min(times.items(), key=lambda item: item[1])
    print_row(
        *(name, "{:,} x {:,}".format(*X.shape), output_count, f"{peer}, {str(dtype)[6:]}"),
        *(f"{1e3 * seconds:,.0f}", f"{1e3 * ours:,.0f}", f"{seconds / ours:.1f}x"),
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", choices=list(CASES), metavar="CASE")
    warnings.simplefilter("ignore")
    print_header("Case", "Shape", "Outputs", "Fastest peer", "Peer (ms)", "reshuffle (ms)", "Ratio")
    for name in parser.parse_args().cases or CASES:
        compare_case(name)


if __name__ == "__main__":
    main()
