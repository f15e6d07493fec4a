import numpy as np
import pytest
from sklearn.linear_model import GammaRegressor

import reshuffle as rs

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(400, 4))
Y = RANDOM.gamma(2, np.exp(X @ [1, -0.5, 0, 0.2]))
WEIGHTS = RANDOM.uniform(0, 3, 400)


@pytest.mark.parametrize("scale", [1e-9, 1, 1e9])
@pytest.mark.parametrize("alpha", [0, 0.1])
def test_fit_with_weights_and_offset_matches_scikit_learn(alpha, scale):
    exposure, y = np.linspace(1, 9, 400), scale * Y
    model = rs.GammaRegressor(alpha=alpha, tol=1e-12).fit(X, y, WEIGHTS, np.log(exposure))
    reference = GammaRegressor(alpha=alpha, solver="newton-cholesky", tol=1e-12)
    reference.fit(X, y / exposure, WEIGHTS)
    expected = exposure * reference.predict(X)
    assert model.predict(X, np.log(exposure)) == pytest.approx(expected, rel=1e-5, abs=0)
    assert model.score(X, y, offset=0) == pytest.approx(reference.score(X, y), abs=1e-5)


def test_non_positive_target_raises():
    with pytest.raises(ValueError, match=r"y > 0.*row 7"):
        rs.GammaRegressor().fit(X, Y * (np.arange(400) != 7))
