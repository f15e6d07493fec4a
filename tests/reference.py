"""NumPy implementations of the objectives and their optima, independent of the product."""

import numpy as np
from scipy import sparse
from scipy.special import expit


class Reference:
    """The objective that `rs.Linear` should define for the same arguments."""

    def __init__(self, X, y, loss, alpha, fit_intercept=True, sample_weight=None, offset=None):
        X = np.asarray(X.toarray() if sparse.issparse(X) else X, float)
        self.A = np.column_stack([X, np.ones(len(X))]) if fit_intercept else X
        self.loss = loss
        self.y = np.where(y == y.max(), 1.0, -1.0) if loss == "logistic" else np.asarray(y, float)
        weights = np.ones(len(X)) if sample_weight is None else sample_weight
        self.weights = weights / weights.sum()
        self.offset = 0.0 if offset is None else offset
        self.alphas = np.append(np.full(X.shape[1], alpha), [0.0] * fit_intercept)

    def compute_row_terms(self, x):
        """Return each row's loss and its first two derivatives."""
        z, y = self.A @ x + self.offset, self.y
        if self.loss == "squared":
            return (z - y) ** 2 / 2, z - y, np.ones_like(z)
        return np.logaddexp(0, -y * z), -y * expit(-y * z), expit(z) * expit(-z)

    def objective(self, x):
        return self.weights @ self.compute_row_terms(x)[0] + self.alphas @ x**2 / 2

    def gradient(self, x):
        return self.A.T @ (self.weights * self.compute_row_terms(x)[1]) + self.alphas * x

    def compute_term_gradient(self, i, x):
        return (
            len(self.y) * self.weights[i] * self.compute_row_terms(x)[1][i] * self.A[i]
            + self.alphas * x
        )

    def compute_minimiser(self):
        """Minimise by damped Newton steps with a QR factorisation, which tolerates bad scaling."""
        x = np.zeros(self.A.shape[1])
        for _ in range(200):
            roots = np.sqrt(self.weights * self.compute_row_terms(x)[2])[:, None]
            stacked = np.vstack([roots * self.A, np.diag(np.sqrt(self.alphas + 1e-300))])
            R = np.linalg.qr(stacked, mode="r")
            step = np.linalg.solve(R, np.linalg.solve(R.T, self.gradient(x)))
            step_sizes = (0.5**k for k in range(60))
            current = self.objective(x)
            step_size = next(
                (t for t in step_sizes if self.objective(x - t * step) < current), None
            )
            if step_size is None:
                return x
            x = x - step_size * step
        return x

    def compute_optimum(self):
        return self.objective(self.compute_minimiser())


def make_data(rows=300, columns=8, loss="logistic", density=1.0, seed=0):
    random = np.random.default_rng(seed)
    X = random.standard_normal((rows, columns)) * (random.random((rows, columns)) < density)
    z = X @ random.standard_normal(columns) + 0.5 + random.logistic(size=rows)
    if loss == "squared":
        return X, z
    y = np.where(z > 0, 1.0, -1.0)
    y[:2] = 1, -1
    return X, y


def assert_certified(result, reference, tol=1e-6):
    """Assert that `result` converged, reports its objective, and has a valid gap below `tol`."""
    objective = reference.objective(result.x)
    assert result.converged
    assert np.isclose(result.objective, objective, rtol=1e-9, atol=1e-24)
    assert result.gap <= tol * objective + 1e-24
    assert objective - reference.compute_optimum() <= result.gap + 1e-12 * objective + 1e-24


def make_nearly_separable_data(row_count, column_count):
    """Return unscaled, skewed columns, one of which determines the class."""
    random = np.random.default_rng(0)
    X = random.lognormal(0, 2, (row_count, column_count)) * np.geomspace(1, 1e5, column_count)
    return X, X[:, -column_count // 4] > np.median(X[:, -column_count // 4])


def make_one_hot_matrix(row_count, field_count, level_count, random):
    """Return a CSR matrix of one-hot encoded fields with log-uniform levels."""
    levels = (level_count ** random.random((row_count, field_count))).astype(int) - 1
    columns = levels + level_count * np.arange(field_count)
    arrays = np.ones(columns.size), columns.ravel(), field_count * np.arange(row_count + 1)
    return sparse.csr_array(arrays, (row_count, field_count * level_count))
