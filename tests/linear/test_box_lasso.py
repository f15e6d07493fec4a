import numpy as np
import pytest

from reshuffle.linear.hessians.box_lasso import solve_box_lasso


@pytest.mark.parametrize("seed", range(40))
def test_solution_satisfies_kkt_conditions(seed):
    random = np.random.default_rng(seed)
    row_count, size = random.choice([8, 60, 300]), random.choice([3, 30, 200])
    X = random.normal(size=(row_count, size)) + random.choice([0, 5]) * random.random(
        (row_count, 1)
    )
    X[:, -1], X[:, 1] = X[:, 0], X[:, 1] * (seed % 3 > 0)
    y = X[:, :3].sum(axis=1) + random.normal(size=row_count)
    l1 = random.choice([0.01, 1, 10]) * (random.random(size) > 2 / size)
    lower = random.choice([-np.inf, -np.inf, -0.2, 0, 0.1], size)
    upper = np.maximum(lower, random.choice([np.inf, np.inf, 0.3, 0, -0.1], size))
    x = np.clip(random.normal(size=size) * (seed % 2), lower, upper)

    w = solve_box_lasso(X.T @ X, x, X.T @ (X @ x - y), l1, lower, upper)

    target = w - X.T @ (X @ w - y)
    proximal_point = np.clip(target - np.clip(target, -l1, l1), lower, upper)
    np.testing.assert_allclose(w, proximal_point, atol=1e-8)
    assert ((lower <= w) & (w <= upper)).all()
