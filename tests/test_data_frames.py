"""A small data frame skips scikit-learn's checks, and ends as it would have with them."""

import warnings

import numpy as np
import pandas as pd
import pytest
from samples import curved

from svmcache import SVC
from svmcache._estimators import validation

X, _, y = curved(60, 3)
NAMED = pd.DataFrame(X, columns=["a", "b", "c"])
ROWS = NAMED[:2]
FRAMES = {
    "floats": ROWS,
    "float32": ROWS.astype("float32"),
    "mixed": ROWS.assign(a=[1, 2], b=[True, False]),
    "nullable": ROWS.astype("Float64"),
    "categories": ROWS.assign(a=pd.Categorical([3, 5])),
    "numbered": pd.DataFrame(X[:2]),
}
ODD = {
    "reordered": ROWS[["b", "a", "c"]],
    "renamed": ROWS.rename(columns={"a": "z"}),
    "partly named": ROWS.rename(columns={"a": 0}),
    "narrow": ROWS[["a", "b"]],
    "wide": pd.DataFrame(np.ones((1, 4))),
    "empty": ROWS[:0],
    "nan": ROWS.assign(a=np.nan),
    "missing": ROWS.assign(a=pd.array([1, None])),
    "words": ROWS.assign(a="word"),
    "dates": ROWS.assign(a=pd.Timestamp(0)),
    "complex": ROWS.astype(complex),
}


def outcome(model, frame):
    with warnings.catch_warnings(action="error"):
        try:
            return model.decision_function(frame).tolist()
        except Exception as error:
            return type(error), str(error)


@pytest.mark.parametrize("fitted_on", [NAMED, X], ids=["names", "array"])
@pytest.mark.parametrize("name", FRAMES | ODD)
def test_the_same_values_errors_and_warnings(name, fitted_on, monkeypatch):
    model, frame = SVC().fit(fitted_on, y), (FRAMES | ODD)[name]
    quick = outcome(model, frame)
    monkeypatch.setattr(validation, "_SMALL_FRAME", 0)
    assert quick == outcome(model, frame)
    assert isinstance(quick, tuple) or name not in ODD


@pytest.mark.parametrize("name", FRAMES)
def test_sound_frames_take_the_short_path(name, monkeypatch):
    model = SVC().fit(X if name == "numbered" else NAMED, y)
    monkeypatch.delattr(validation, "validate_data")
    np.testing.assert_allclose(
        model.decision_function(FRAMES[name]),
        model.to_model().decision_function(FRAMES[name].to_numpy(float)),
    )
