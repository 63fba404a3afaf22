"""LIBSVM's own example, and those of Hsu, Chang and Lin's practical guide."""

import numpy as np
import pytest
from sklearn.datasets import load_svmlight_file, load_svmlight_files
from sklearn.preprocessing import MinMaxScaler

from svmcache import SVC


def test_heart_scale(public_data):
    model = SVC(gamma="auto").fit(*load_svmlight_file(public_data / "heart_scale"))
    assert model.fit_report_.objective == pytest.approx(-100.8773, abs=1e-4)
    assert -model.intercept_[0] == pytest.approx(0.4245, abs=1e-3)
    assert len(model.support_) == 132
    assert (abs(model.dual_coef_.data) == 1).sum() == 107


@pytest.mark.parametrize(
    ("name", "scaled", "params", "percent"),
    [
        ("svmguide1", False, {}, 66.925),
        ("svmguide1", True, {}, 96.15),
        ("svmguide1", True, {"C": 2, "gamma": 2}, 96.875),
        ("svmguide3", False, {}, 2.44),
        ("svmguide3", True, {}, 12.20),
        ("svmguide3", True, {"C": 128, "gamma": 0.125}, 87.80),
    ],
)
def test_practical_guide(public_data, name, scaled, params, percent):
    X, y, new, truth = load_svmlight_files([public_data / name, public_data / f"{name}.t"])
    X, new = X.toarray(), new.toarray()
    if scaled:
        scaler = MinMaxScaler((-1, 1)).fit(X)
        X, new = scaler.transform(X), scaler.transform(new)
    model = SVC(**{"gamma": "auto", **params}).fit(X, y)
    # A row within tol of the boundary may fall either way. Scaled svmguide1 has one, which the
    # published run got right and the exact optimum gets wrong.
    margins = np.where(truth == model.classes_[1], 1, -1) * model.decision_function(new)
    sure, possible = (margins > model.tol).sum(), (margins > -model.tol).sum()
    assert sure <= round(percent / 100 * len(truth)) <= possible <= sure + 2
