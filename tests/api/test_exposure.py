"""An exposure column, from the fit to predictions, metrics and exports."""

import numpy as np
import pandas as pd
import pytest

import reshuffle as rs
from reshuffle.cli import app
from tests.export.scorers import ENGINES, assert_export_matches

RANDOM = np.random.default_rng(0)
FRAME = pd.DataFrame({"x": RANDOM.normal(size=200), "years": RANDOM.uniform(0.1, 5, 200)})
FRAME["claims"] = RANDOM.poisson(FRAME.years * np.exp(FRAME.x))


def write_table(directory, frame):
    frame.to_csv(path := directory / "policies.csv", index=False)
    return path


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    directory = tmp_path_factory.mktemp("exposure")
    arguments = "--target claims --exposure years --loss tweedie --power 1.2 --alpha 0 -o"
    command = ["fit", write_table(directory, FRAME), *arguments.split(), directory / "model"]
    app(list(map(str, command)), standalone_mode=False)
    return rs.load(directory / "model")


def test_exposure_is_the_exponential_of_the_offset(model):
    rows, offset = FRAME[["x"]].to_numpy(), np.log(FRAME.years)
    reference = rs.TweedieRegressor(power=1.2, alpha=0).fit(rows, FRAME.claims, offset=offset)
    expected = reference.predict(rows, offset)
    assert model.predict(FRAME) == pytest.approx(expected)
    assert model.predict(FRAME[:1]) == pytest.approx(expected[:1])
    assert model.predict(FRAME, offset=0) == pytest.approx(expected / FRAME.years)
    deviance = rs.evaluate_model(model, FRAME)["deviance"]
    assert deviance == pytest.approx(2 * reference.result_.objective)
    with pytest.raises(ValueError, match="without taking its logarithm"):
        rs.evaluate_model(model, FRAME, offset="years")


@pytest.mark.parametrize("engine", ENGINES)
def test_export_takes_the_logarithm(model, engine, tmp_path):
    assert_export_matches(engine, model, FRAME, tmp_path)


@pytest.mark.parametrize("row_count", [1, 3])
def test_prediction_rejects_an_exposure_of_zero(model, row_count):
    with pytest.raises(ValueError, match=r"column 'years'.* is not positive"):
        model.predict(FRAME[:row_count].assign(years=0.0))


@pytest.mark.parametrize(
    ("column", "value", "message"),
    [
        ("years", 0, "is not positive, as an exposure must be"),
        ("claims", -1, "outside the domain of loss='poisson'"),
        ("claims", np.nan, "is missing.*fill in the value or remove the row"),
    ],
)
def test_invalid_value_raises_with_its_file_and_row(tmp_path, column, value, message):
    frame = FRAME.astype(float)
    frame.loc[150, column] = value
    with pytest.raises(ValueError, match=f"policies.csv, row 152, column '{column}'.*{message}"):
        rs.fit_files(write_table(tmp_path, frame), "claims", loss="poisson", exposure="years")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"loss": "squared"}, "requires a loss with a log link"),
        ({"loss": "tweedie", "power": 0}, "requires a loss with a log link"),
        ({"loss": "poisson", "offset": "x"}, "Set only one of exposure='years' and offset='x'"),
    ],
)
def test_unsupported_combination_raises(tmp_path, options, message):
    with pytest.raises(ValueError, match=message):
        rs.fit_files(write_table(tmp_path, FRAME), "claims", exposure="years", **options)
