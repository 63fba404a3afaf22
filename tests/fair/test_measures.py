import io
import math

import numpy as np
import pytest

from svmcache.fair import plot_uniformity, uniformity


def test_known_values():
    expected = {"mean": 2, "worst": 3, "best": 1, "variance": 1, "cosine": 2 / math.sqrt(5)}
    expected["entropy"] = math.log(4) - 0.75 * math.log(3)
    assert dict(uniformity([3, 1])) == pytest.approx(expected)


def test_tenths_round_up_and_follow_the_direction():
    losses, scores = uniformity(range(23)), uniformity(range(23), greater_is_better=True)
    assert (losses.worst, losses.best) == (scores.best, scores.worst) == (21, 1)


@pytest.mark.parametrize("value", [0, 1e-300, 7])
def test_equal_values_are_perfectly_uniform(value):
    result = uniformity([value] * 4)
    assert (result.variance, result.cosine, result.entropy) == pytest.approx((0, 1, math.log(4)))


@pytest.mark.parametrize("values", [[], [[1, 2]], [1, -1], [1, np.nan], [np.inf]])
def test_bad_values(values):
    with pytest.raises(ValueError, match="group"):
        uniformity(values)


def test_plot():
    ax = pytest.importorskip("matplotlib.figure").Figure().subplots()
    results = {0: [0.5, 0.9, 0.7], r"$\oops$": [0.8, 0.7, 0.75]}
    assert plot_uniformity(results, greater_is_better=True, ylabel=r"$\oops$", ax=ax) is ax
    assert [list(line.get_ydata()) for line in ax.lines] == [[0.9, 0.7, 0.5], [0.8, 0.75, 0.7]]
    assert ax.get_legend().get_texts()[0].get_text() == "q = 0"
    ax.figure.savefig(io.BytesIO())  # would fail on text that was read as mathematics
