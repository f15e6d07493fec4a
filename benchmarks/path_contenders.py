"""The implementations timed by paths.py. Each is `fit(problem, tol, **options)`.

A path returns coefficients, with a row for each penalty and output, and intercepts. A
cross-validation returns the index of the penalty that it selects.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
from contenders import OURS
from scipy import sparse

MAX_ITERATIONS = 10**6
MAX_HESSIAN_DIMENSION = 5000  # solvers with a dense Hessian sit out above this many coefficients


class Contender(NamedTuple):
    library: str
    """Contenders of one library share a process."""
    fit: Callable | str
    """For glmnet, the name of a variant in path_glmnet.R."""
    is_row_major: bool = False
    is_exact: bool = False
    """Whether it has no tolerance."""
    split_solver: str | None = None
    """For a cross-validation: the path contender that it runs on each training split."""


def create_linear(problem):
    import reshuffle as rs

    loss = "logistic" if problem.loss == "multinomial" else problem.loss
    return rs.Linear(
        problem.X, problem.y, loss, l1_ratio=problem.l1_ratio, fit_intercept=problem.intercept
    )


def fit_reshuffle(problem, tol):
    """Return a function that extracts the solution, so that stacking it is not timed."""
    import reshuffle as rs

    linear = create_linear(problem)
    path = rs.penalty_path(linear, problem.alphas, **({"tol": tol} if tol else {}))

    def extract_solution():
        points = np.array([result.x for result in path.results])
        points = points.reshape(len(points), -1, problem.output_count).swapaxes(1, 2)
        points = points.reshape(-1, points.shape[2])
        return points[:, : linear.columns], points[:, -1] * problem.intercept

    return extract_solution


def fit_centered(solve):
    """Add the intercept to a least-squares path, by centring X, or by offsets if it is sparse."""

    def fit(problem, tol, **options):
        X, y = problem.X, problem.y
        means = np.asarray(X.mean(axis=0)).ravel()
        if sparse.issparse(X):
            options |= {"X_offset": means, "X_scale": np.ones(len(means))}
        else:
            X = X - means
        coefficients = solve(problem._replace(X=X, y=y - y.mean()), tol, **options)
        return coefficients, y.mean() - coefficients @ means

    return fit


def solve_enet_path(problem, tol, **options):
    from sklearn.linear_model import enet_path

    options |= {"l1_ratio": problem.l1_ratio, "max_iter": MAX_ITERATIONS, "copy_X": False}
    return enet_path(problem.X, problem.y, alphas=problem.alphas, tol=tol, **options)[1].T


def solve_lars_path(problem, _):
    from scipy.interpolate import interp1d
    from sklearn.linear_model import lars_path

    X, y, alphas = problem[:3]
    options = {"Gram": "auto", "copy_X": False, "method": "lasso", "max_iter": MAX_ITERATIONS}
    knots, _, coefficients = lars_path(X, y, alpha_min=alphas[-1], **options)
    return interp1d(knots, coefficients)(alphas.clip(knots.min(), knots.max())).T


def solve_celer(problem, tol, **options):
    from celer import celer_path

    is_logistic = problem.loss == "logistic"
    # celer sums the logistic losses, and averages the squared ones.
    alphas = problem.alphas * (len(problem.y) if is_logistic else 1)
    options |= {"alphas": alphas, "l1_ratio": problem.l1_ratio, "max_iter": 1000, "prune": True}
    kind = "logreg" if is_logistic else "lasso"
    return celer_path(problem.X, problem.y, kind, tol=tol, **options)[1].T


def fit_celer_logistic(problem, tol):
    return solve_celer(problem, tol, use_PN=True), np.zeros(len(problem.alphas))


def fit_scikit_learn(problem, tol, solver):
    import sklearn
    from sklearn.linear_model import LogisticRegression, PoissonRegressor

    is_poisson = problem.loss == "poisson"
    model = (PoissonRegressor if is_poisson else LogisticRegression)(
        l1_ratio=problem.l1_ratio,
        fit_intercept=problem.intercept,
        solver=solver,
        tol=tol,
        max_iter=10_000,
        warm_start=True,
    )
    coefficients, intercepts = [], []
    with sklearn.config_context(assume_finite=True, skip_parameter_validation=True):
        for alpha in problem.alphas:
            model.alpha = alpha * (1 if is_poisson else len(problem.y))
            coefficients.append(model.fit(problem.X, problem.y).coef_.copy())
            intercepts.append(np.copy(model.intercept_))
    return lambda: (np.vstack(coefficients), intercepts)


def fit_skglm(problem, tol):
    from skglm import datafits, penalties, solvers

    X, y, column_count = problem.X, problem.y, problem.X.shape[1]
    datafit_classes = {"logistic": datafits.Logistic, "poisson": datafits.Poisson}
    solver_class = solvers.AndersonCD if problem.loss == "squared" else solvers.ProxNewton
    solver = solver_class(tol=tol, max_iter=1000, fit_intercept=problem.intercept)
    datafit = datafit_classes.get(problem.loss, datafits.Quadratic)()
    point, linear_predictors = np.zeros(column_count + problem.intercept), np.zeros(len(y))
    points = np.zeros((len(problem.alphas), column_count + 1))
    for row, alpha in zip(points, problem.alphas, strict=True):
        penalty = penalties.L1_plus_L2(alpha, problem.l1_ratio)
        # The solver updates `linear_predictors` in place.
        point = solver.solve(X, y, datafit, penalty, point, linear_predictors)[0]
        row[: len(point)] = point
    return points[:, :-1], points[:, -1]


def fit_glum(problem, tol):
    from glum import GeneralizedLinearRegressor

    model = GeneralizedLinearRegressor(
        family={"squared": "normal", "logistic": "binomial", "poisson": "poisson"}[problem.loss],
        alpha=problem.alphas.tolist(),
        alpha_search=True,
        l1_ratio=problem.l1_ratio,
        fit_intercept=problem.intercept,
        gradient_tol=tol,
        max_iter=1000,
    )
    model.fit(problem.X, (problem.y > 0) * 1.0 if problem.loss == "logistic" else problem.y)
    return model.coef_path_, model.intercept_path_


def _get_adelie_options(problem, tol):
    options = {"alpha": problem.l1_ratio, "lmda_path": problem.alphas, "tol": tol}
    return options | {"max_iters": 100 * MAX_ITERATIONS, "early_exit": False, "progress_bar": False}


def fit_adelie(problem, tol, n_threads):
    import adelie

    if problem.loss == "logistic":
        family = adelie.glm.binomial((problem.y > 0) * 1.0)
    else:
        family = (adelie.glm.poisson if problem.loss == "poisson" else adelie.glm.gaussian)(
            problem.y
        )
    wrap_matrix = adelie.matrix.sparse if sparse.issparse(problem.X) else adelie.matrix.dense
    state = adelie.grpnet(
        wrap_matrix(problem.X, n_threads=n_threads),
        family,
        intercept=problem.intercept,
        irls_tol=tol,
        n_threads=n_threads,
        **_get_adelie_options(problem, tol),
    )
    return lambda: (state.betas, state.intercepts)


def solve_adelie_covariance(problem, tol):
    import adelie

    X, y = problem.X, problem.y
    covariance = adelie.matrix.dense((X.T @ X).T / len(y), method="cov")
    return adelie.gaussian_cov(
        covariance, y @ X / len(y), **_get_adelie_options(problem, tol)
    ).betas


def run_cross_validate(problem, _):
    import reshuffle as rs

    validation = rs.cross_validate(create_linear(problem), problem.folds, problem.alphas)
    return np.abs(problem.alphas - validation.alpha).argmin()


def run_estimator(problem, tol, module_name, class_name, **options):
    """Fit a cross-validating estimator, with the same parameters for both libraries."""
    import importlib

    splits, alphas = problem.splits, problem.alphas
    if class_name != "LassoCV":  # the others weigh the penalty against the sum of the losses
        alphas = alphas * (len(splits[0][0]) if splits else len(problem.y))
    if class_name == "LogisticRegressionCV":
        options |= {"l1_ratios": (problem.l1_ratio,), "scoring": "neg_log_loss"}
    if tol:
        options |= {"tol": tol, "max_iter": MAX_ITERATIONS}
    estimator_class = getattr(importlib.import_module(module_name), class_name)
    model = estimator_class(alphas=alphas, cv=splits or None, **options).fit(problem.X, problem.y)
    return np.abs(alphas - np.ravel(model.alpha_)[0]).argmin()


def _get_scikit_learn_path_peers(problem, has_small_hessian):
    is_dense = not sparse.issparse(problem.X)
    if problem.loss == "squared":
        fit = fit_centered(solve_enet_path)
        peers = {"enet_path": Contender("sklearn", partial(fit, precompute=False))}
        if is_dense and has_small_hessian:
            peers = {"enet_path Gram": Contender("sklearn", partial(fit, precompute=True))} | peers
        if is_dense and problem.l1_ratio == 1:
            lars = Contender("sklearn", fit_centered(solve_lars_path), is_exact=True)
            peers = {"lars_path": lars} | peers
    else:
        solvers = ["newton-cd-gram"] * has_small_hessian + ["newton-cd"]
        if not problem.l1_ratio:
            solvers = ["newton-cholesky", "lbfgs", "newton-cg"]
        elif problem.l1_ratio == 1 and not problem.intercept:  # liblinear would penalise it
            solvers.append("liblinear")
        peers = {
            solver: Contender(
                "sklearn", partial(fit_scikit_learn, solver=solver), solver != "newton-cd"
            )
            for solver in solvers
        }
    return {f"scikit-learn {name}": peer for name, peer in peers.items()}


def get_path_contenders(problem):
    """Return reshuffle and the peers with exactly the problem's objective, likely fastest first."""
    is_squared, is_dense = problem.loss == "squared", not sparse.issparse(problem.X)
    has_small_hessian = problem.X.shape[1] * problem.output_count <= MAX_HESSIAN_DIMENSION
    scikit_learn_peers = _get_scikit_learn_path_peers(problem, has_small_hessian)
    contenders = {OURS: Contender(OURS, fit_reshuffle, is_row_major=True)}
    if is_squared and is_dense and has_small_hessian:
        contenders |= scikit_learn_peers
        contenders["adelie covariance"] = Contender("adelie", fit_centered(solve_adelie_covariance))
        contenders["glmnet covariance"] = Contender("glmnet", "covariance")
    contenders["glmnet"] = Contender("glmnet", "naive")
    if problem.loss == "multinomial":  # adelie's penalty groups the classes; the rest lack the loss
        return contenders | scikit_learn_peers
    contenders["adelie"] = Contender("adelie", partial(fit_adelie, n_threads=1))
    contenders["adelie 2 threads"] = Contender("adelie", partial(fit_adelie, n_threads=2))
    if is_squared:
        contenders["celer"] = Contender("celer", fit_centered(solve_celer))
    elif problem.loss == "logistic" and problem.l1_ratio == 1 and not problem.intercept:
        contenders["celer"] = Contender("celer", fit_celer_logistic)
    contenders |= scikit_learn_peers | {"skglm": Contender("skglm", fit_skglm)}
    return contenders | ({"glum": Contender("glum", fit_glum)} if has_small_hessian else {})


def get_contenders(problem, validator):
    """Return the contenders of a path if `validator` is None, or else of that cross-validation."""
    if not validator:
        return get_path_contenders(problem)
    if validator == "cross_validate":
        solver = "glmnet covariance" if problem.loss == "squared" else "glmnet"
        return {
            OURS: Contender(OURS, run_cross_validate, is_row_major=True),
            "cv.glmnet": Contender("glmnet", "cv", split_solver=solver),
            "cv.glmnet 2 processes": Contender("glmnet", "cv_parallel", split_solver=solver),
        }
    fit = partial(run_estimator, class_name=validator)
    contenders = {OURS: Contender(OURS, partial(fit, module_name=OURS), is_row_major=True)}
    fit = partial(fit, module_name="sklearn.linear_model")
    if validator == "RidgeCV":
        return contenders | {"scikit-learn": Contender("sklearn", fit, True, is_exact=True)}
    for name, peer in get_path_contenders(problem).items():
        if peer.library == "sklearn" and not peer.is_exact:
            options = {"solver": name.split()[1]}
            if validator == "LassoCV":
                options = {"precompute": name.endswith("Gram")}
            for job_count in (1, 2):
                contenders[f"{name} n_jobs={job_count}"] = peer._replace(
                    fit=partial(fit, n_jobs=job_count, **options), split_solver=name
                )
    return contenders
