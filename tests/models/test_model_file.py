import io
import json
import os
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import reshuffle as rs
from tests.reference import make_data

X, Y = make_data(60, 3)


@pytest.fixture
def path(tmp_path):
    rs.save(rs.LogisticRegression().fit(X, Y), tmp_path / "model")
    return tmp_path / "model"


def rewrite_member(path, name, transform):
    with zipfile.ZipFile(path) as archive:
        members = {member: archive.read(member) for member in archive.namelist()}
    with zipfile.ZipFile(path, "w") as archive:
        for member, content in members.items():
            archive.writestr(member, transform(content) if member == name else content)


@pytest.mark.parametrize(
    ("model", "y"),
    [
        (rs.LogisticRegression(C=np.float32(2), class_weight={1: 2.0}), (Y > 0).astype(np.int8)),
        (rs.LogisticRegression(fit_intercept=False), Y > 0),
        (rs.LogisticRegression(), np.where(Y > 0, "jä", "nein")),
        (rs.LogisticRegression(), np.where(Y > 0, "a", "b").astype(object)),
        (rs.Ridge(), Y),
        (rs.Ridge([1.0, 2.0]), X[:, :2]),
    ],
)
def test_save_and_load_round_trip(model, y, tmp_path):
    frame = pd.DataFrame(X, columns=["a", "é", "c"])
    rs.save(model.fit(frame, y), tmp_path / "first")
    loaded = rs.load(tmp_path / "first")
    assert type(loaded) is type(model)
    assert loaded.get_params() == model.get_params()
    assert repr(loaded.result_) == repr(model.result_)
    assert np.array_equal(loaded.predict(frame), model.predict(frame))
    assert loaded.predict(frame).dtype == model.predict(frame).dtype
    rs.save(loaded, tmp_path / "second")
    assert (tmp_path / "first").read_bytes() == (tmp_path / "second").read_bytes()


def test_format_1_file_loads_stored_values():
    model = rs.load(Path(__file__).parents[1] / "stored" / "format-1.model")
    assert model.classes_.tolist() == [-1, 1]
    assert model.result_.converged
    assert model.coef_.tolist() == [[0.2219570207175058, -0.2441172388385588, -0.14923600981301227]]
    assert model.intercept_.tolist() == [0.949997396258824]
    assert model.result_.objective == 0.5991578570815477
    assert (model.result_.epochs, model.result_.method) == (3, "preconditioned+newton")


def test_corruption_raises_or_leaves_coefficients_unchanged(path):
    content, coef = path.read_bytes(), rs.load(path).coef_
    for offset in range(0, len(content), 3):
        path.write_bytes(content[:offset])
        with pytest.raises(ValueError, match="not a reshuffle model, or is damaged"):
            rs.load(path)
        path.write_bytes(content[:offset] + bytes([content[offset] ^ 4]) + content[offset + 1 :])
        try:
            loaded = rs.load(path)
        except ValueError:
            continue
        assert np.array_equal(loaded.coef_, coef)


def test_later_format_raises_upgrade_error(path):
    rewrite_member(path, "model.json", lambda text: json.dumps({**json.loads(text), "version": 99}))
    with pytest.raises(ValueError, match=r"format 99.*upgrade"):
        rs.load(path)


@pytest.mark.parametrize("name", ["coef", "intercept"])
def test_non_finite_model_is_neither_written_nor_loaded(path, name):
    model, content = rs.load(path), path.read_bytes()
    values = np.full_like(getattr(model, f"{name}_"), np.inf)
    setattr(model, f"{name}_", values)
    with pytest.raises(ValueError, match=r"not written.*not finite"):
        rs.save(model, path)
    assert path.read_bytes() == content
    np.save(buffer := io.BytesIO(), values)
    rewrite_member(path, f"{name}.npy", lambda _: buffer.getvalue())
    with pytest.raises(ValueError, match=r"damaged.*not finite"):
        rs.load(path)


def test_pickled_array_is_rejected(path):
    pickled = io.BytesIO()
    np.save(pickled, np.array([[print]], dtype=object), allow_pickle=True)
    rewrite_member(path, "coef.npy", lambda _: pickled.getvalue())
    with pytest.raises(ValueError, match="allow_pickle"):
        rs.load(path)


@pytest.mark.parametrize("error", [KeyboardInterrupt(), OSError(28, "No space left on device")])
def test_failed_save_preserves_file_and_removes_temporary_file(path, error, monkeypatch):
    def raise_error(_):
        raise error

    original_content = path.read_bytes()
    monkeypatch.setattr(os, "fsync", raise_error)
    with pytest.raises(type(error)):
        rs.save(rs.Ridge().fit(X, Y), path)
    assert path.read_bytes() == original_content
    assert list(path.parent.iterdir()) == [path]


def test_save_preserves_symlink_and_permissions(path):
    link = path.with_name("link")
    link.symlink_to(path)
    path.chmod(0o600)
    rs.save(rs.Ridge().fit(X, Y), link)
    assert link.is_symlink()
    assert isinstance(rs.load(path), rs.Ridge)
    assert path.stat().st_mode & 0o777 == 0o600
