"""Fits at the default tolerance, against statsmodels on the real data that it ships."""

import numpy as np
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy import stats
from scipy.special import logsumexp

import reshuffle as rs

VISITS = sm.datasets.randhie.load_pandas().data[::5]
X = np.ascontiguousarray(VISITS.drop(columns="mdvis"))
COUNTS = VISITS.mdvis.to_numpy(float)
CLUSTERS = np.arange(len(X)) // 40
WEIGHTS, OFFSETS = 1 + np.arange(len(X)) % 4, np.sin(np.arange(len(X))) / 4
LOG = sm.families.links.Log()
FAMILIES = {
    "squared": (rs.LinearRegression(), sm.families.Gaussian(), COUNTS),
    "logistic": (rs.LogisticRegression(alpha=0), sm.families.Binomial(), 1.0 * (COUNTS > 1)),
    "poisson": (rs.PoissonRegressor(alpha=0), sm.families.Poisson(), COUNTS),
    "gamma": (rs.GammaRegressor(alpha=0), sm.families.Gamma(LOG), COUNTS + 1),
    "tweedie": (rs.TweedieRegressor(power=1.4, alpha=0), sm.families.Tweedie(LOG, 1.4), COUNTS),
    "negative_binomial": (
        rs.NegativeBinomialRegressor(dispersion=0.7, alpha=0),
        sm.families.NegativeBinomial(alpha=0.7),
        COUNTS,
    ),
}


def compute_sandwich(result, clusters):
    """statsmodels' own GLM sandwich has no HC1 factor."""
    scores = result.model.score_obs(result.params, scale=1)
    bread = np.linalg.inv(result.model.hessian(result.params, scale=1, observed=True))
    sums = np.zeros((clusters.max() + 1, scores.shape[1]))
    np.add.at(sums, clusters, scores)
    factor = len(sums) / (len(sums) - 1) * (len(X) - 1) / result.df_resid
    return np.sqrt(np.diag(bread @ sums.T @ sums @ bread) * factor)


@pytest.mark.parametrize("is_weighted", [False, True])
@pytest.mark.parametrize("name", FAMILIES)
def test_summary_matches_glm(name, is_weighted):
    model, family, y = FAMILIES[name]
    columns = {"sample_weight": WEIGHTS} if is_weighted else {}
    if is_weighted and isinstance(family.link, type(LOG)):
        columns["offset"] = OFFSETS
    expected = sm.GLM(
        y,
        sm.add_constant(X),
        family,
        columns.get("offset"),
        var_weights=columns.get("sample_weight"),
    ).fit(tol=1e-12, tol_criterion="params", use_t=name in ("squared", "gamma", "tweedie"))
    model.fit(X, y, **columns)
    summary = rs.summarize_fit(model, X, y, confidence=0.9, **columns)
    assert_allclose(summary.coefficients, expected.params, 1e-7)
    assert_allclose(summary.standard_errors, expected.bse, 1e-7)
    assert_allclose(summary.p_values, expected.pvalues, 1e-4)
    assert_allclose(summary.intervals, expected.conf_int(0.1), 1e-6, 1e-8)
    assert_allclose(
        [summary.deviance, summary.dispersion], [expected.deviance, expected.scale], 1e-7
    )
    assert summary.aic == pytest.approx(expected.aic, 1e-8)
    robust = rs.summarize_fit(model, X, y, covariance="robust", **columns)
    assert_allclose(robust.standard_errors, compute_sandwich(expected, np.arange(len(X))), 1e-7)
    clustered = rs.summarize_fit(model, X, y, clusters=CLUSTERS, **columns)
    assert_allclose(clustered.standard_errors, compute_sandwich(expected, CLUSTERS), 1e-7)


@pytest.mark.parametrize("covariance", ["classical", "robust", "cluster"])
def test_least_squares_matches_wls(covariance):
    clusters = CLUSTERS if covariance == "cluster" else None
    kind = {"classical": "nonrobust", "robust": "HC1", "cluster": "cluster"}[covariance]
    keywords = None if clusters is None else {"groups": clusters}
    expected = sm.WLS(COUNTS, X, WEIGHTS).fit(cov_type=kind, cov_kwds=keywords, use_t=True)
    model = rs.LinearRegression(fit_intercept=False).fit(X, COUNTS, WEIGHTS)
    summary = rs.summarize_fit(
        model, X, COUNTS, covariance=covariance, clusters=clusters, sample_weight=WEIGHTS
    )
    assert "(intercept)" not in summary.names
    assert_allclose(summary.standard_errors, expected.bse, 1e-9)
    assert_allclose(summary.p_values, expected.pvalues, 1e-7)
    assert summary.aic == pytest.approx(expected.aic)


def test_clustered_gamma_matches_glm_covariance_type():
    model, family, y = FAMILIES["gamma"]
    expected = sm.GLM(y, sm.add_constant(X), family).fit(
        tol=1e-12, tol_criterion="params", cov_type="cluster", cov_kwds={"groups": CLUSTERS}
    )
    summary = rs.summarize_fit(model.fit(X, y), X, y, clusters=CLUSTERS)
    assert_allclose(summary.standard_errors, expected.bse, 1e-7)


def test_ill_conditioned_longley_data_matches_ols():
    data = sm.datasets.longley.load_pandas()
    expected = sm.OLS(data.endog, sm.add_constant(data.exog)).fit(method="qr")
    model = rs.LinearRegression().fit(data.exog, data.endog)
    summary = rs.summarize_fit(model, data.exog, data.endog)
    assert summary.names == ["(intercept)", *data.exog]
    assert_allclose(summary.coefficients, expected.params, 1e-8)
    assert_allclose(summary.standard_errors, expected.bse, 1e-7)


def test_estimated_negative_binomial_dispersion_counts_as_parameter():
    design = sm.add_constant(X)
    joint = sm.NegativeBinomial(COUNTS, design).fit(method="newton", tol=1e-12, disp=False)
    family = sm.families.NegativeBinomial(alpha=joint.params[-1])
    expected = sm.GLM(COUNTS, design, family).fit(tol=1e-12, tol_criterion="params")
    summary = rs.summarize_fit(rs.NegativeBinomialRegressor(alpha=0).fit(X, COUNTS), X, COUNTS)
    assert_allclose(summary.coefficients, joint.params[:-1], 1e-6)
    assert_allclose(summary.standard_errors, expected.bse, 1e-6)
    assert summary.aic == pytest.approx(joint.aic, 1e-9)


def test_tweedie_power_one_is_quasi_poisson():
    expected = sm.GLM(COUNTS, sm.add_constant(X), sm.families.Poisson()).fit(scale="X2", tol=1e-12)
    summary = rs.summarize_fit(rs.TweedieRegressor(power=1, alpha=0).fit(X, COUNTS), X, COUNTS)
    assert_allclose(summary.standard_errors, expected.bse, 1e-7)
    assert np.isnan(summary.aic)


@pytest.mark.parametrize("power", [1.05, 1.5, 1.95])
@pytest.mark.parametrize("shape", [0.3, 30, 3000])
def test_tweedie_likelihood_matches_compound_poisson_mixture(power, shape):
    y = np.random.default_rng(0).gamma(shape, 2 / shape, 30)
    model = rs.TweedieRegressor(power=power, alpha=0).fit(X[::50, :2][:30], y)
    summary = rs.summarize_fit(model, X[::50, :2][:30], y)
    means = np.exp(sm.add_constant(X[::50, :2][:30]) @ summary.coefficients)
    expected = sum(
        compute_compound_poisson_density(power, summary.dispersion, *pair)
        for pair in zip(y, means, strict=True)
    )
    assert summary.log_likelihood == pytest.approx(expected, 1e-7)


def compute_compound_poisson_density(power, dispersion, y, mean):
    """Return the logarithm of a Poisson mixture of Gamma densities."""
    rate = mean ** (2 - power) / (dispersion * (2 - power))
    counts = np.arange(max(1, int(rate - 12 * rate**0.5)), 1.2 * rate + 200)
    shapes, scale = (
        counts * (2 - power) / (power - 1),
        dispersion * (power - 1) * mean ** (power - 1),
    )
    return logsumexp(
        stats.poisson.logpmf(counts, rate) + stats.gamma.logpdf(y, shapes, scale=scale)
    )
