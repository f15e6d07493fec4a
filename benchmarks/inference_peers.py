"""Time a peer's fit and standard errors, in the peers' environment. inference.py runs this script.

scikit-learn has no standard errors, so its fit is followed by the inverse Hessian in NumPy.
"""

import json
import sys
import warnings
from contextlib import redirect_stdout
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from timing import sample_times, time_call

MAX_REPEATS, BUDGET_SECONDS = 7, 1
TOLERANCES = 1e-2, 1e-4, 1e-6, 1e-8, 1e-10
MAX_ERROR = 1e-6
TWEEDIE_POWER = 1.5
VARIANCE_POWERS = {"squared": 0, "poisson": 1, "tweedie": TWEEDIE_POWER, "gamma": 2}


def encode_frame(X):
    if isinstance(X, np.ndarray):
        return X
    return pd.get_dummies(X, drop_first=True).to_numpy(float)


def run_statsmodels(X, y, family, covariance, tol):
    import statsmodels.api as sm

    design, log = sm.add_constant(encode_frame(X), has_constant="add"), sm.families.links.Log()
    if family == "squared":
        result = sm.OLS(y, design).fit()
    elif family in ("logistic", "poisson"):  # Newton's method, which is faster than the GLM's IRLS
        model = (sm.Logit if family == "logistic" else sm.Poisson)(y, design, check_rank=False)
        result = model.fit(disp=False, tol=tol)
    else:
        families = {
            "gamma": sm.families.Gamma(log),
            "tweedie": sm.families.Tweedie(log, TWEEDIE_POWER),
        }
        result = sm.GLM(y, design, families[family]).fit(tol=tol, tol_criterion="params")
    return result.params, result.bse, result.pvalues, result.conf_int()


def run_glum(X, y, family, covariance, tol):
    from glum import GeneralizedLinearRegressor, TweedieDistribution

    names = {
        "squared": "normal",
        "logistic": "binomial",
        "tweedie": TweedieDistribution(TWEEDIE_POWER),
    }
    model = GeneralizedLinearRegressor(
        family=names.get(family, family), alpha=0, gradient_tol=tol, drop_first=True
    ).fit(X, y)
    dispersion = 1 if family in ("logistic", "poisson") else None
    errors = model.std_errors(X, y, dispersion=dispersion, robust=False, expected_information=True)
    correction = len(y) / (len(y) - len(errors))  # glum applies it to every covariance
    return np.append(model.intercept_, model.coef_), errors / correction**0.5


def run_sklearn(X, y, family, covariance, tol):
    from sklearn import linear_model

    X, options = encode_frame(X), {"solver": "newton-cholesky", "tol": tol}
    if family == "logistic":
        model = linear_model.LogisticRegression(C=np.inf, **options).fit(X, y)
        means = model.predict_proba(X)[:, 1]
        curvatures = variances = means * (1 - means)
    elif family == "squared":
        model = linear_model.Ridge(alpha=0, solver="cholesky").fit(X, y)
        means, variances, curvatures = model.predict(X), 1.0, np.ones(len(y))
    else:
        power = VARIANCE_POWERS[family]
        model = linear_model.TweedieRegressor(power=power, alpha=0, **options).fit(X, y)
        means = model.predict(X)
        variances = means**power
        curvatures = means**2 / variances
    weighted = X if family == "squared" else X * np.sqrt(curvatures)[:, np.newaxis]
    sums = curvatures @ X
    hessian = np.block([[curvatures.sum(), sums], [sums[:, np.newaxis], weighted.T @ weighted]])
    dispersion = 1.0
    if family not in ("logistic", "poisson"):
        dispersion = ((y - means) ** 2 / variances).sum() / (len(y) - len(hessian))
    errors = np.sqrt(dispersion * np.linalg.inv(hessian).diagonal())
    return np.append(model.intercept_, model.coef_), errors


def run_pyfixest(X, y, family, covariance, tol):
    import pyfixest as pf

    formula, data = f"y ~ {' + '.join(X.columns[:-1])} | level", X.assign(y=y)
    vcov = {"classical": "iid", "robust": "HC1", "cluster": {"CRV1": "level"}}[covariance]
    options = {"vcov": vcov, "fixef_rm": "none", "copy_data": False, "store_data": False}
    if family == "squared":
        result = pf.feols(formula, data, **options)
    else:
        correction = pf.ssc(k_adj=covariance != "classical")
        result = pf.fepois(formula, data, iwls_tol=tol, ssc=correction, **options)
    return result.coef().to_numpy(), result.se().to_numpy()


PEERS = {
    "glum": run_glum,
    "statsmodels": run_statsmodels,
    "scikit-learn": run_sklearn,
    "pyfixest": run_pyfixest,
}


def measure_error(actual, coefficients, standard_errors):
    """Return the largest relative error. A coefficient near 0 is relative to its standard error."""
    scales = np.maximum(np.abs(coefficients), standard_errors)
    errors = (actual[0] - coefficients) / scales, actual[1] / standard_errors - 1
    return float(np.abs(errors).max())


def measure_peer(run_peer, X, y, expected):
    """Return the error and the seconds at the loosest tolerance that reaches MAX_ERROR."""
    run_peer(X[:1000], y[:1000], tol=TOLERANCES[0])  # imports and compiles
    for tol in TOLERANCES:
        seconds, actual = time_call(run_peer, X, y, tol=tol)
        if (error := measure_error(actual, *expected)) <= MAX_ERROR:
            break
    if seconds < BUDGET_SECONDS:
        (times,) = sample_times([partial(run_peer, X, y, tol=tol)], MAX_REPEATS, BUDGET_SECONDS)
        seconds = min(seconds, *times)
    return error, seconds


def answer_request(directory, family, covariance, peer_names, expected):
    y, expected = np.load(f"{directory}/y.npy"), np.array(expected)
    is_array = Path(directory, "X.npy").exists()
    X = np.load(f"{directory}/X.npy") if is_array else pd.read_parquet(f"{directory}/X.parquet")
    return {
        name: measure_peer(
            partial(PEERS[name], family=family, covariance=covariance), X, y, expected
        )
        for name in peer_names
    }


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    for line in sys.stdin:
        with redirect_stdout(sys.stderr):
            response = answer_request(*json.loads(line))
        print(json.dumps(response), flush=True)
