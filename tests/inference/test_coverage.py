"""Seeded simulations: 95% intervals cover 95%, and weights are precisions."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import reshuffle as rs

REPLICATION_COUNT, ROW_COUNT = 200, 600
COEFFICIENTS = np.array([0.2, 0.3, -0.3, 0.0, 0.1])
CLUSTERS = np.arange(ROW_COUNT) // 10
WEIGHTS = 1.0 + np.arange(ROW_COUNT) % 8


def simulate_logistic(generator, X, z):
    return z + generator.logistic(size=len(z)) > 0


def simulate_mean_severities(generator, X, z):
    return generator.gamma(2 * WEIGHTS, np.exp(z) / (2 * WEIGHTS))


def simulate_pure_premiums(generator, X, z):
    claims = generator.poisson(WEIGHTS * np.exp(z / 2) / 2)
    return generator.gamma(claims, 2 * np.exp(z / 2)) / WEIGHTS


def simulate_heteroskedasticity(generator, X, z):
    return z + generator.normal(size=len(z)) * np.abs(X).sum(axis=1) ** 2


def simulate_cluster_effects(generator, X, z):
    return generator.poisson(np.exp(z) * generator.gamma(4, 1 / 4, ROW_COUNT)[CLUSTERS])


def measure_coverage(model, simulate_targets, **options):
    generator, covered_count = np.random.default_rng(0), 0
    for _ in range(REPLICATION_COUNT):
        X = generator.uniform(-1, 1, (ROW_COUNT, 4))
        X += generator.uniform(-1, 1, (ROW_COUNT, 4))[CLUSTERS]
        y = simulate_targets(generator, X, X @ COEFFICIENTS[1:] + COEFFICIENTS[0])
        model.fit(X, y, options.get("sample_weight"))
        lower, upper = rs.summarize_fit(model, X, y, **options).intervals.T
        covered_count += np.count_nonzero((lower < COEFFICIENTS) & (upper > COEFFICIENTS))
    return covered_count / (REPLICATION_COUNT * len(COEFFICIENTS))


@pytest.mark.parametrize(
    ("model", "simulate_targets", "options"),
    [
        (rs.LogisticRegression(alpha=0), simulate_logistic, {}),
        (rs.GammaRegressor(alpha=0), simulate_mean_severities, {"sample_weight": WEIGHTS}),
        (
            rs.TweedieRegressor(power=1.5, alpha=0),
            simulate_pure_premiums,
            {"sample_weight": WEIGHTS},
        ),
        (rs.LinearRegression(), simulate_heteroskedasticity, {"covariance": "robust"}),
        (rs.PoissonRegressor(alpha=0), simulate_cluster_effects, {"clusters": CLUSTERS}),
    ],
)
def test_intervals_cover_95_percent(model, simulate_targets, options):
    # Three standard deviations of a fraction of 1,000 intervals.
    assert measure_coverage(model, simulate_targets, **options) == pytest.approx(0.95, abs=0.021)


def test_classical_intervals_undercover_with_cluster_effects():
    assert measure_coverage(rs.PoissonRegressor(alpha=0), simulate_cluster_effects) < 0.88


@pytest.mark.parametrize("covariance", ["classical", "robust"])
def test_scale_of_precisions_changes_only_dispersion(covariance):
    generator = np.random.default_rng(0)
    X = generator.normal(size=(ROW_COUNT, 2))
    y = simulate_mean_severities(generator, X, X[:, 0])
    weights = WEIGHTS - 1
    model = rs.GammaRegressor(alpha=0).fit(X, y, weights)
    original, scaled = (
        rs.summarize_fit(model, X, y, sample_weight=factor * weights, covariance=covariance)
        for factor in (1, 100)
    )
    assert original.row_count == np.count_nonzero(weights)
    assert_allclose(scaled.standard_errors, original.standard_errors)
    assert_allclose([scaled.dispersion, scaled.aic], [100 * original.dispersion, original.aic])


def test_poisson_rates_weighted_by_exposure_equal_counts_with_offset():
    generator = np.random.default_rng(0)
    X = generator.normal(size=(ROW_COUNT, 2))
    counts, model = generator.poisson(WEIGHTS * np.exp(X[:, 0] / 2)), rs.PoissonRegressor(alpha=0)
    summaries = [
        rs.summarize_fit(model.fit(X, y, **columns), X, y, **columns)
        for y, columns in [
            (counts, {"offset": np.log(WEIGHTS)}),
            (counts / WEIGHTS, {"sample_weight": WEIGHTS}),
        ]
    ]
    assert_allclose(*(summary.standard_errors for summary in summaries), 1e-7)
