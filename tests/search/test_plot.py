import io
import sys

import numpy as np
import pytest
from sklearn import model_selection as ms
from sklearn.datasets import load_iris
from sklearn.exceptions import NotFittedError
from sklearn.pipeline import Pipeline

from svmcache import SVC, GridSearchCV, plot_search

Figure = pytest.importorskip("matplotlib.figure").Figure
X, y = load_iris(return_X_y=True)
GRID = {"gamma": [1, 0.001, "scale"], "C": [10, 0.1]}


def fitted(grid=GRID, estimator=None, search=GridSearchCV, **options):
    return search(estimator or SVC(), grid, cv=2, **options).fit(X, y)


def drawn(search, **options):
    return plot_search(search, ax=Figure().add_subplot(), **options)


def labels(axis):
    return [label.get_text() for label in axis.get_ticklabels()]


def marked(ax):
    (box,) = ax.patches
    column, row = np.round(box.get_center()).astype(int)
    return labels(ax.xaxis)[column], labels(ax.yaxis)[row]


@pytest.mark.parametrize("kind", [GridSearchCV, ms.GridSearchCV])
def test_cells_hold_their_scores_and_the_best_is_marked(kind):
    search = fitted(search=kind)
    ax = drawn(search)
    across, up = labels(ax.xaxis), labels(ax.yaxis)
    assert (ax.get_xlabel(), across) == ("C", ["0.1", "10"])
    assert (ax.get_ylabel(), up) == ("gamma", ["0.001", "1", "scale"])
    cells, results = ax.images[0].get_array(), search.cv_results_
    for params, score in zip(results["params"], results["mean_test_score"], strict=True):
        assert cells[up.index(str(params["gamma"])), across.index(str(params["C"]))] == score
    assert marked(ax) == (str(search.best_params_["C"]), str(search.best_params_["gamma"]))


def test_other_parameters_are_maximised_over_and_absent_ones_shown():
    search = fitted([GRID | {"class_weight": [None, {0: 1e-3}]}, {"kernel": ["linear"], "C": [1]}])
    ax = drawn(search)
    assert "class_weight, kernel" in ax.get_title() and "-" in labels(ax.yaxis)
    cells = ax.images[0].get_array()
    assert (cells.count(), cells.max()) == (7, search.best_score_)


@pytest.mark.parametrize(("grid", "shape"), [({"C": [1, 2, 3]}, (1, 3)), ({}, (1, 1))])
def test_fewer_than_two_parameters(grid, shape):
    assert drawn(fitted(grid)).images[0].get_array().shape == shape


def test_choice_of_axes_metric_and_best():
    search = fitted(scoring=["accuracy", "f1_macro"], refit=lambda results: 1)
    assert marked(drawn(search, x="gamma")) == ("0.001", "10")
    cells = drawn(search, metric="f1_macro").images[0].get_array()
    assert sorted(cells.ravel()) == sorted(search.cv_results_["mean_test_f1_macro"])


def test_names_are_drawn_as_text():
    name = r"$\nonsense{$"
    search = fitted(
        {f"{name}__C": [1, 2]}, Pipeline([(name, SVC())]), scoring={name: "accuracy"}, refit=name
    )
    ax = drawn(search)
    ax.figure.savefig(io.BytesIO())
    assert ax.get_xlabel() == f"{name}__C"


def test_makes_its_own_figure():
    from matplotlib import pyplot

    pyplot.switch_backend("agg")
    ax = plot_search(fitted())
    assert ax.figure is pyplot.gcf()
    pyplot.close(ax.figure)


def test_refusals(monkeypatch):
    with pytest.raises(NotFittedError):
        drawn(GridSearchCV(SVC(), GRID))
    search = fitted()
    with pytest.raises(ValueError, match="'nu' is not in the grid"):
        drawn(search, x="nu")
    with pytest.raises(ValueError, match="'f1' is not among"):
        drawn(search, metric="f1")
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    with pytest.raises(ImportError, match="pip install matplotlib"):
        plot_search(search)
