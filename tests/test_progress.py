"""verbose=True draws a bar on stderr, and nothing else ever prints."""

import re

import numpy as np
import pytest
import tqdm.auto
from sklearn.datasets import make_classification

from svmcache import SVC, SVR, GridSearchCV, NuSVC, NuSVR, OneClassSVM

X, y = make_classification(300, 6, n_informative=4, n_classes=3, random_state=0)
every_kind = pytest.mark.parametrize("kind", [SVC, NuSVC, SVR, NuSVR, OneClassSVM])


def last_frame(text):
    return text.rstrip().split("\r")[-1]


@every_kind
def test_silent_by_default(kind, capfd):
    kind().fit(X, y).predict(X)
    GridSearchCV(kind(), {}, cv=2, scoring=lambda *_: 0).fit(X, y)
    assert capfd.readouterr() == ("", "")


@every_kind
def test_a_bar_ends_full_with_its_figures_and_changes_nothing(kind, capfd):
    model = kind(verbose=True).fit(X, y)
    out, err = capfd.readouterr()
    assert out == "" and err.count("\n") == 1 and "100%" in last_frame(err)
    assert re.match(rf"{kind.__name__}: 100%\|.*\| \[\d\d:\d\d, ", last_frame(err))
    assert "/s" not in err and "%/" not in err
    figures = dict(re.findall(r"(\w+)=([^,\]]+)", last_frame(err)))
    extent = "solved" if kind in (SVC, NuSVC) else "active_rows"
    assert figures.keys() - {"cache_hits"} == {"violation", "tol", extent}
    assert figures.get("solved", "3/3") == "3/3"
    assert float(figures["violation"]) <= float(figures["tol"]) <= model.tol
    np.testing.assert_array_equal(model.dual_coef_, kind().fit(X, y).dual_coef_)


def test_a_long_fit_moves_forward_as_the_violation_closes(monkeypatch):
    frames = []

    class Bar(tqdm.auto.tqdm):  # the class that draws a widget in a notebook
        def update(self, n):
            super().update(n)
            frames.append((self.n, float(re.search(r"violation=([^,]+)", self.postfix)[1])))

    monkeypatch.setattr(tqdm.auto, "tqdm", Bar)
    SVC(C=100, verbose=True).fit(*make_classification(12_000, 10, flip_y=0.3, random_state=0))
    done, violations = zip(*frames, strict=True)
    assert list(done) == sorted(done) and any(0 < share < 100 for share in done)
    assert violations[-1] <= 1e-3 < max(violations)


def test_a_fit_that_stops_early_does_not_claim_to_have_converged(capfd):
    with pytest.warns(match="max_iter"):
        SVC(verbose=True, max_iter=3).fit(X, y == 0)
    assert float(re.search(r"violation=([^,\]]+)", last_frame(capfd.readouterr().err))[1]) > 1e-3


def test_the_bar_is_closed_when_a_fit_raises(capfd):
    def kernel(A, B):  # it passes the first, small calls
        return A @ B.T if len(A) * len(B) < 50 else 1 / 0

    with pytest.raises(ZeroDivisionError):
        SVC(kernel=kernel, cache_size=0.01, verbose=True).fit(X, y)
    assert capfd.readouterr().err.endswith("\n")


@pytest.mark.filterwarnings("ignore")
def test_a_search_counts_its_fits_even_those_that_fail(capfd):
    GridSearchCV(SVC(), {"C": [-1, 1, 2], "gamma": [0.1, 1]}, cv=3, verbose=True).fit(X, y)
    out, err = capfd.readouterr()
    assert out == "" and err.count("\n") == 1 and "18/18" in last_frame(err)
