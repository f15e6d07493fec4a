"""`reshuffle factorize`, and the commands that read its model."""

import io
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import reshuffle as rs


@pytest.fixture
def table(tmp_path):
    rng = np.random.default_rng(0)
    true_ratings = rng.normal(size=(90, 2)) @ rng.normal(size=(2, 60))
    users, items = np.nonzero(rng.random(true_ratings.shape) < 0.5)
    ratings = (true_ratings[users, items] + rng.normal(0, 0.1, len(users))).round(3)
    table = pd.DataFrame(
        {"who": users + 5, "film": [f"=film, {k}" for k in items], "stars": ratings}
    )
    table.to_csv(tmp_path / "ratings.csv", index=False)
    return table


def test_command_matches_python_predictions_and_recommendations(command, table, tmp_path):
    report = json.loads(command("factorize", "ratings.csv", "-o", "m", "--json").stdout)
    assert (report["users"], report["items"], report["gap"]) == (90, 60, None)
    assert json.loads(command("show", "m", "--json").stdout)["rank"] == report["rank"]
    model = rs.load(tmp_path / "m")
    table.loc[0, "who"] = 999
    table[["stars", "film", "who"]].to_csv(tmp_path / "test.csv", index=False, sep=";")
    process = command("predict", "m", "test.csv")
    predictions = model.predict(table[["who", "film"]])
    assert list(map(float, process.stdout.split())) == predictions.tolist()
    error = np.sqrt(np.mean((predictions - table.stars) ** 2))
    assert error < 0.15
    assert f"RMSE {error:.6g}" in process.stderr
    assert "1 rows have an unseen" in process.stderr

    recommendations = pd.read_csv(io.StringIO(command("recommend", "m", "-n", "3").stdout))
    assert len(recommendations) == 270
    for user, user_rows in recommendations.groupby("user"):
        assert user_rows.item.tolist() == ["'" + name for name in model.recommend(user, 3)]
    process = command("recommend", "m", "--user", "7", "--user", "nobody", "-n", "2")
    users = [line.split(",")[0] for line in process.stdout.splitlines()[1:]]
    assert users == ["7", "7", "nobody", "nobody"]
    assert "Unseen users" in process.stderr


def test_named_columns_and_checkpoints(command, table, tmp_path):
    table.iloc[:, ::-1].to_parquet(tmp_path / "ratings.parquet")
    command("factorize", "ratings.csv", "-o", "plain")
    options = "--user", "who", "--item", "film", "--rating", "stars", "--checkpoint", "saved"
    for _ in range(2):
        command("factorize", "ratings.parquet", "-o", "m", *options)
        assert (tmp_path / "m").read_bytes() == (tmp_path / "plain").read_bytes()
    failed_process = command("factorize", "ratings.parquet", "-o", "m", *options, "--rank", "3")
    assert "is of another run" in failed_process.stderr


def test_python_model_reads_pairs_without_header(command, table, tmp_path):
    pairs = [(f"u{user}", film) for user, film in zip(table.who, table.film, strict=True)]
    model = rs.MatrixCompletion(2).fit(pairs, table.stars)
    rs.save(model, tmp_path / "m")
    loaded = rs.load(tmp_path / "m")
    assert loaded.get_params() == model.get_params()
    assert loaded.predict(pairs).tolist() == model.predict(pairs).tolist()
    pd.DataFrame(pairs).to_csv(tmp_path / "pairs.csv", index=False, header=False)
    output_lines = command("predict", "m", "pairs.csv").stdout.split()
    assert list(map(float, output_lines)) == model.predict(pairs).tolist()


def test_options_of_another_model_type_are_rejected(command, table, train):
    command("factorize", "ratings.csv", "-o", "factors")
    command("fit", "train", "-o", "linear")
    assert "use a model from factorize" in command("recommend", "linear").stderr
    assert "needs logistic" in command("predict", "factors", "ratings.csv", "--proba").stderr
    assert "for linear models" in command("show", "factors", "--coefficients").stderr


def test_stored_completion_model_loads():
    model = rs.load(Path(__file__).parents[1] / "stored" / "format-2-completion.model")
    assert model.predict([(0, "b"), (3, "e")]) == pytest.approx([2, 20], abs=0.01)
    assert model.recommend(0).tolist() == ["b"]
