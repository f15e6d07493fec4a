# The public names. `__init__.py` reads this file, and imports each name on first use.

from sklearn.exceptions import ConvergenceWarning as ConvergenceWarning

from reshuffle import theory as theory
from reshuffle.engine.result import Result as Result
from reshuffle.estimators.completion import MatrixCompletion as MatrixCompletion
from reshuffle.estimators.elastic_net_cv import ElasticNetCV as ElasticNetCV
from reshuffle.estimators.elastic_net_cv import LassoCV as LassoCV
from reshuffle.estimators.evaluation import evaluate_model as evaluate_model
from reshuffle.estimators.evaluation import rank_columns as rank_columns
from reshuffle.estimators.export import export_model as export_model
from reshuffle.estimators.files import fit_files as fit_files
from reshuffle.estimators.gamma import GammaRegressor as GammaRegressor
from reshuffle.estimators.huber import Huber as Huber
from reshuffle.estimators.inference import summarize_fit as summarize_fit
from reshuffle.estimators.least_squares import ElasticNet as ElasticNet
from reshuffle.estimators.least_squares import Lasso as Lasso
from reshuffle.estimators.least_squares import Ridge as Ridge
from reshuffle.estimators.linear_regression import LinearRegression as LinearRegression
from reshuffle.estimators.logistic import LogisticRegression as LogisticRegression
from reshuffle.estimators.logistic_cv import LogisticRegressionCV as LogisticRegressionCV
from reshuffle.estimators.negative_binomial import (
    NegativeBinomialRegressor as NegativeBinomialRegressor,
)
from reshuffle.estimators.persistence import load as load
from reshuffle.estimators.persistence import save as save
from reshuffle.estimators.poisson import PoissonRegressor as PoissonRegressor
from reshuffle.estimators.quantile import QuantileRegressor as QuantileRegressor
from reshuffle.estimators.ridge_cv import RidgeCV as RidgeCV
from reshuffle.estimators.svm import LinearSVC as LinearSVC
from reshuffle.estimators.svm import LinearSVR as LinearSVR
from reshuffle.estimators.tweedie import TweedieRegressor as TweedieRegressor
from reshuffle.finite_sum.problem import FiniteSum as FiniteSum
from reshuffle.finite_sum.quadratic import Quadratic as Quadratic
from reshuffle.finite_sum.schedules import Decay as Decay
from reshuffle.finite_sum.update_rule import UpdateRule as UpdateRule
from reshuffle.io.libsvm import read_libsvm as read_libsvm
from reshuffle.linear.problem import Linear as Linear
from reshuffle.model_selection.cross_validation import cross_validate as cross_validate
from reshuffle.model_selection.paths import penalty_path as penalty_path
from reshuffle.optimize.minimization import minimize as minimize
from reshuffle.orders.custom import BlockShuffle as BlockShuffle
from reshuffle.orders.permutation import Permutation as Permutation
from reshuffle.orders.sampler import Sampler as Sampler
from reshuffle.report.comparing import compare as compare
from reshuffle.report.comparison import Comparison as Comparison

__version__: str
