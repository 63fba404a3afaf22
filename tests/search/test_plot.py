import io
import sys

import numpy as np
import pytest
from scipy.stats import loguniform, uniform
from sklearn import model_selection as ms
from sklearn.datasets import load_iris
from sklearn.exceptions import NotFittedError
from sklearn.pipeline import Pipeline

from svmcache import SVC, GridSearchCV, RandomizedSearchCV, plot_search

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


def test_no_parameter():
    assert drawn(fitted({})).images[0].get_array().shape == (1, 1)


@pytest.mark.parametrize(("values", "scale"), [([100, 0.01, 1], "log"), ([3, 1, 2], "linear")])
def test_one_parameter_gives_a_curve(values, scale):
    search = fitted({"C": values, "gamma": [0.1]})
    ax, results = drawn(search), search.cv_results_
    points = sorted(zip(values, results["mean_test_score"], strict=True))
    np.testing.assert_array_equal(ax.lines[0].get_xydata(), points)
    assert (ax.get_xlabel(), ax.get_xscale(), len(ax.images)) == ("C", scale, 0)
    band, mark = ax.collections
    top = max(results["mean_test_score"] + results["std_test_score"])
    assert band.get_paths()[0].vertices[:, 1].max() == top
    assert mark.get_offsets().tolist() == [[search.best_params_["C"], search.best_score_]]


@pytest.mark.parametrize(
    ("grid", "ticks"),
    [
        ({"gamma": ["scale", 1]}, ["1", "scale"]),
        ({"shrinking": [True, False]}, ["False", "True"]),
        ({"C": [np.inf, 1], "gamma": [5]}, ["1", "inf"]),
    ],
)
def test_values_that_are_not_numbers_are_not_joined(grid, ticks):
    ax = drawn(fitted(grid))
    assert labels(ax.xaxis) == ticks and ax.lines[0].get_linestyle() == "None"


@pytest.mark.parametrize("kind", [RandomizedSearchCV, ms.RandomizedSearchCV])
def test_random_draws_give_a_scatter(kind):
    draws = {"gamma": uniform(1, 1), "C": loguniform(1e-2, 1e3), "shrinking": [True, False]}
    search = fitted(draws, search=kind, random_state=0)
    ax, results = drawn(search), search.cv_results_
    points, mark = ax.collections
    expected = np.c_[results["param_C"], results["param_gamma"], results["mean_test_score"]]
    found = np.c_[points.get_offsets(), points.get_array()]
    assert sorted(found.tolist()) == sorted(expected.tolist())
    assert mark.get_offsets().tolist() == [expected[search.best_index_, :2].tolist()]
    assert (ax.get_xscale(), ax.get_yscale()) == ("log", "linear") and "shrinking" in ax.get_title()


@pytest.mark.filterwarnings("ignore")
def test_a_draw_that_failed_is_still_shown():
    draws = {"C": loguniform(1, 10), "kernel": ["rbf", "unknown"]}
    ax = drawn(fitted(draws, search=RandomizedSearchCV, random_state=0))
    points = ax.collections[0]
    assert np.ma.count(points.get_offsets()) == 20 and 0 < points.get_array().count() < 10
    assert labels(ax.yaxis) == ["rbf", "unknown"]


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
