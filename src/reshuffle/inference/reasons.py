"""Why a standard error or a test would not be valid. Each text completes a sentence."""

_REFIT = "Fit with alpha=0 (--alpha 0) and without cv."

# For all coefficients.
NONSMOOTH_LOSS = "loss={loss!r} is not smooth, so it has no Hessian. Use a bootstrap."
NO_LIKELIHOOD = "loss={loss!r} is not the deviance of a generalised linear model. Use a bootstrap."
L1_PENALTY = f"the L1 penalty selects and shrinks coefficients, so intervals would miss. {_REFIT}"
L2_PENALTY = f"the L2 penalty shrinks coefficients, so intervals would miss. {_REFIT}"
CLASS_WEIGHTS = "class_weight makes the weights depend on the target. Fit without it."
ACTIVE_BOUND = (
    "the bound of {names} is active, so the estimates are not normally distributed. Remove the "
    "bound or the column, or fix the coefficient by equal lower and upper bounds."
)
NOT_OPTIMAL = (
    "the model is not at the optimum of these rows: a Newton step would lower their deviance by "
    "{percentage:.2g}%. Pass the rows, weights and offsets of the fit; if these are they, refit "
    "with a larger max_iter (--epochs)."
)
NO_CONVERGENCE = (
    "Newton's method does not converge from the model's coefficients, so a maximum-likelihood "
    "estimate may not exist. Look for columns that nearly separate the targets."
)
SINGULAR_HESSIAN = (
    "the Hessian is numerically singular. Look for nearly collinear columns, such as powers that "
    "are not centred, or for columns that nearly separate the targets."
)
EXACT_FIT = "the model fits every row exactly, so the residuals give no estimate of the variance."
FEW_CLUSTERS = "there are {count:,} clusters, and a clustered covariance needs at least {minimum}."

# For some coefficients.
FIXED = "its bounds fix the coefficient."
ALIASED = "aliased, being a linear combination of other columns; the coefficient is fixed at 0."
SEPARATED = (
    "separation: some rows are predicted perfectly, as in a level whose targets are all 0, so the "
    "maximum-likelihood estimate is infinite."
)
SINGLE_ROW = "the estimate depends on a row that is fitted exactly, so its residual is always 0."
SINGLE_CLUSTER = (
    "the estimate depends on a column that is nonzero in only one cluster, in which the scores "
    "always sum to 0."
)
MANY_LEVELS = "the levels of a column of over {maximum} have only classical standard errors."

# For Wald tests.
MISSING_ERRORS = "some of its coefficients have no standard error."
SINGULAR_COVARIANCE = "its covariance matrix is singular, as when there are too few clusters."


class NoStandardErrors(Exception):
    """No coefficient has a valid standard error. The message is the reason."""
