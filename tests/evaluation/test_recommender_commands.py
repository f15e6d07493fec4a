"""The commands on implicit feedback, and the queries of `reshuffle recommend`."""

import io
import json

import pandas as pd
import pytest

import reshuffle as rs
from reshuffle.api import recommendation
from reshuffle.datasets import ratings
from reshuffle.io.dialects import TextOptions
from reshuffle.models.model_file import read_model
from reshuffle.runtime.thread_pool import ThreadPool
from tests.completion.test_implicit import make_clicks


@pytest.fixture
def held_out(invoke_command, tmp_path, monkeypatch):
    """Write the model `m`, and return the pairs of test.csv."""
    monkeypatch.chdir(tmp_path)
    table = pd.DataFrame(make_clicks(), columns=["who", "what"])
    table[:2000].to_csv("train.csv", index=False)
    table[2000:].to_csv("test.csv", index=False)
    report = json.loads(invoke_command("factorize", "train.csv", "-o", "m", "--json").stdout)
    assert (report["method"], report["confidence"]) == ("search+als", rs.load("m").confidence_)
    return table[2000:]


def test_evaluation_and_predictions_match_python(invoke_command, held_out):
    model = rs.load("m")
    expected = rs.evaluate_model(model, held_out, n=5)
    report = json.loads(invoke_command("evaluate", "m", "test.csv", "-n", "5", "--json").stdout)
    for metrics in (report, rs.evaluate_model(model, "test.csv", n=5)):
        assert {name: metrics[name] for name in expected} == pytest.approx(dict(expected))
    assert report["baseline"] == pytest.approx(expected.baseline)
    assert "popularity" in invoke_command("evaluate", "m", "test.csv").stdout
    lines = invoke_command("predict", "m", "test.csv").stdout.split()
    assert list(map(float, lines)) == model.predict(held_out).tolist()


def test_queries_match_python(invoke_command, held_out):
    def read_recommendations(options):
        return pd.read_csv(io.StringIO(invoke_command("recommend", "m", *options.split()).stdout))

    model = rs.load("m")
    table = read_recommendations("--history test.csv -n 3 --exclude 4")
    for user, rows in held_out.groupby("who"):
        items, scores = model.recommend(history=rows.what, n=3, exclude=4, return_scores=True)
        assert table.item[table.user == user].tolist() == items.tolist()
        assert table.score[table.user == user].tolist() == pytest.approx(scores, rel=1e-5)
    table = read_recommendations("--similar-to 3")
    assert table.similar_item.tolist() == model.find_similar_items(3).tolist()
    table = read_recommendations("--user 1 --candidate 2 --candidate 5 --include-seen")
    assert table.item.tolist() == [5, 2]
    for options in ("--user 1 --similar-to 3", "--no-header", "--similar-to 3 --include-seen"):
        assert invoke_command("recommend", "m", *options.split()).exit_code == 2


def test_rating_model_is_evaluated_by_ranking_and_rmse(invoke_command, held_out):
    table = held_out.assign(stars=held_out.what % 5)
    table[100:].to_csv("train.csv", index=False)
    table[:100].to_csv("test.csv", index=False)
    invoke_command("factorize", "train.csv", "-o", "m")
    report = json.loads(invoke_command("evaluate", "m", "test.csv", "--json").stdout)
    errors = rs.load("m").predict(held_out[:100]) - table.stars[:100]
    assert report["rmse"] == pytest.approx((errors**2).mean() ** 0.5)
    assert report["baseline"].keys() == {"ndcg", "recall", "rmse"}
    process = invoke_command("factorize", "train.csv", "-o", "m", "--implicit")
    assert "implicit pairs with counts" in process.stdout


def test_predict_yields_lines_before_reading_last_row(held_out, tmp_path, monkeypatch):
    monkeypatch.setattr(ratings, "BATCH_BYTES", 2**16)
    (path := tmp_path / "long.csv").write_text("who,what\n" + "1,2\n" * 10**6 + "1,2,3,4\n")
    lines = recommendation.generate_rating_lines(
        read_model("m"), path, TextOptions(), ThreadPool(1), []
    )
    assert float(next(lines).split()[0]) == rs.load("m").predict([(1, 2)])[0]
    with pytest.raises(ValueError, match=r"row 1,?000,?002"):
        list(lines)
