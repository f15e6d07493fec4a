"""The implementations timed on each case. A contender is `fit(case, X, y, setting) -> model`.

A peer's own stopping rule is disabled, so that the iteration count, its finest-grained setting,
determines its cost. Where only a tolerance can be set, setting k means 10^(-k / 4).
"""

from functools import partial
from types import SimpleNamespace

import numpy as np

OURS = "reshuffle"
UNREACHABLE_TOL = 1e-15
MAX_HESSIAN_DIMENSION = 10_000  # above this many coefficients, a dense Hessian exceeds memory


def fit_reshuffle(case, X, y, setting, **options):
    import reshuffle as rs

    limit = {} if setting is None else {"max_iter": setting}
    return getattr(rs, case.estimator)(**case.parameters, **limit, **options).fit(X, y)


def fit_scikit_learn(case, X, y, setting, **options):
    from sklearn import linear_model, svm

    estimator_class = getattr(
        svm if case.estimator == "LinearSVC" else linear_model, case.estimator
    )
    seed = {} if case.estimator == "PoissonRegressor" else {"random_state": 0}
    options = {"tol": UNREACHABLE_TOL, "max_iter": setting, **options}
    return estimator_class(**case.parameters, **seed, **options).fit(X, y)


def fit_scikit_learn_by_tolerance(case, X, y, setting, **options):
    """Vary `tol`, on which LIBLINEAR's shrinking and coordinate descent's screening depend."""
    return fit_scikit_learn(case, X, y, 10**7, tol=10 ** (-setting / 4), **options)


def fit_liblinear(case, X, y, setting, solver):
    from liblinear import liblinearutil

    options = (
        f"-q -s {solver} -c {case.penalty} -e {10 ** (-setting / 4)} -B {2 * case.intercept - 1}"
    )
    model = liblinearutil.train(y, X, options)
    w = np.ctypeslib.as_array(model.w, (X.shape[1] + case.intercept,)) * model.get_labels()[0]
    return SimpleNamespace(coef_=w[: X.shape[1]], intercept_=w[X.shape[1] :])


def fit_cyanure(case, X, y, setting, **options):
    from cyanure.estimators import Classifier

    loss = "multiclass-logistic" if y.max() > 1 else "logistic"
    model = Classifier(
        loss=loss,
        lambda_1=case.compute_alpha(len(y)),
        fit_intercept=case.intercept,
        tol=UNREACHABLE_TOL,
        max_iter=setting,
        duality_gap_interval=setting,
        verbose=False,
        **options,
    )
    return model.fit(X, y)


def fit_snap_ml(case, X, y, setting, **options):
    from snapml import LogisticRegression

    limits = {"regularizer": 1 / case.penalty, "tol": UNREACHABLE_TOL, "max_iter": setting}
    model = LogisticRegression(random_state=0, **limits, **options)
    model.fit(X, y)
    return model


def fit_glum(case, X, y, setting, **options):
    from glum import GeneralizedLinearRegressor

    family = {"LogisticRegression": "binomial", "PoissonRegressor": "poisson"}
    model = GeneralizedLinearRegressor(
        family=family.get(case.estimator, "normal"),
        alpha=case.compute_alpha(len(y)),
        l1_ratio=case.l1_ratio,
        fit_intercept=case.intercept,
        gradient_tol=UNREACHABLE_TOL,
        max_iter=setting,
        **options,
    )
    return model.fit(X, (y > 0) * 1.0 if model.family == "binomial" else y)


def fit_skglm(case, X, y, setting):
    import skglm

    options = {"alpha": case.compute_alpha(len(y)), "fit_intercept": case.intercept}
    options["tol"] = 10 ** (-setting / 4)
    if case.estimator == "LogisticRegression":
        return skglm.SparseLogisticRegression(max_iter=1000, **options).fit(X, y)
    return skglm.ElasticNet(l1_ratio=case.l1_ratio, max_iter=1000, **options).fit(X, y)


def _get_scikit_learn_peers(*names):
    return {f"scikit-learn {name}": partial(fit_scikit_learn, solver=name) for name in names}


def _get_logistic_peers(case, class_count):
    if case.l1_ratio:
        return {
            **{
                f"scikit-learn {name}": partial(fit_scikit_learn_by_tolerance, solver=name)
                for name in ("newton-cd-gram", "newton-cd")
            },
            "LIBLINEAR": partial(fit_liblinear, solver=6),
            "scikit-learn liblinear": partial(fit_scikit_learn_by_tolerance, solver="liblinear"),
            "skglm": fit_skglm,
            "glum irls": partial(fit_glum, solver="irls-cd"),
        }
    peers = _get_scikit_learn_peers("newton-cg", "newton-cholesky", "lbfgs")
    peers["Cyanure auto"] = partial(fit_cyanure, solver="auto")
    peers |= _get_scikit_learn_peers("saga")
    if class_count == 2:
        peers["glum irls"] = partial(fit_glum, solver="irls-ls")
    if case.intercept:  # the other peers would penalise the intercept
        return peers
    return peers | {
        "Snap ML dual, 2 threads": partial(fit_snap_ml, dual=True, n_jobs=2),
        "Snap ML dual, 1 thread": partial(fit_snap_ml, dual=True, n_jobs=1),
        "Snap ML primal, 2 threads": partial(fit_snap_ml, dual=False, n_jobs=2),
        "Cyanure catalyst-miso": partial(fit_cyanure, solver="catalyst-miso"),
        "Cyanure qning-miso": partial(fit_cyanure, solver="qning-miso"),
        "scikit-learn liblinear primal": partial(fit_scikit_learn, solver="liblinear"),
        "scikit-learn liblinear dual": partial(fit_scikit_learn, solver="liblinear", dual=True),
        "glum lbfgs": partial(fit_glum, solver="lbfgs"),
    }


def _get_svm_peers(case):
    dual = {
        "LIBLINEAR dual": partial(fit_liblinear, solver=3 if case.loss else 1),
        "scikit-learn dual": partial(fit_scikit_learn_by_tolerance, dual=True),
    }
    primal = {
        "LIBLINEAR primal": partial(fit_liblinear, solver=2),
        "scikit-learn primal": partial(fit_scikit_learn_by_tolerance, dual=False),
    }
    return dual if case.loss else primal | dual


def get_peers(case, column_count, class_count, is_dense):
    """Return the peers that can minimise exactly the case's objective, by name."""
    if case.estimator == "LogisticRegression":
        peers = _get_logistic_peers(case, class_count)
    elif case.estimator == "LinearSVC":
        peers = _get_svm_peers(case)
    elif case.estimator == "Ridge":
        peers = _get_scikit_learn_peers(*["cholesky"] * is_dense, "sparse_cg", "lsqr")
        peers["glum irls"] = partial(fit_glum, solver="irls-ls")
    elif case.estimator == "PoissonRegressor":
        peers = _get_scikit_learn_peers("newton-cholesky", "lbfgs") | {
            "glum irls": partial(fit_glum, solver="irls-ls")
        }
    else:
        peers = {"scikit-learn": fit_scikit_learn_by_tolerance, "skglm": fit_skglm}
        if is_dense:
            peers["scikit-learn, Gram"] = partial(fit_scikit_learn_by_tolerance, precompute=True)
        peers["glum irls"] = partial(fit_glum, solver="irls-cd")
    if column_count * (class_count if class_count > 2 else 1) > MAX_HESSIAN_DIMENSION:
        return {name: fit for name, fit in peers.items() if not uses_dense_hessian(name)}
    return peers


def uses_dense_hessian(peer_name):
    return peer_name.split()[-1] in ("irls", "newton-cholesky", "newton-cd-gram")


BY_TOLERANCE = fit_scikit_learn_by_tolerance, fit_liblinear, fit_skglm
