"""-t by name, and -g scale."""

from pathlib import Path

import numpy as np
import pytest
from libsvm_tools import sample, write_data

import svmcache
from svmcache._engine.core import KERNELS
from svmcache.cli._experiment import Experiment
from svmcache.io._libsvm import KERNEL_TYPES

X, y = sample((0, 1))


@pytest.mark.parametrize(
    ("name", "number"), [("linear", 0), ("poly", 1), ("polynomial", 1), ("rbf", 2), ("sigmoid", 3)]
)
def test_a_name_gives_the_model_of_its_number(run, name, number):
    write_data("data", X, y)
    run("train -t", name, "-g auto data named")
    run("train -t", number, "data numbered")
    assert Path("named").read_text() == Path("numbered").read_text()


@pytest.mark.parametrize("name", sorted(KERNELS.keys() - {"callable", "precomputed"}))
def test_every_kernel_cross_validates_alike_in_train_and_grid(run, name):
    write_data("data", abs(X), y)
    rate = run("train -v 3 -g scale -t", name, "data").split()[-1].rstrip("%")
    best = run("grid -q -v 3 -log2c 0,0,1 -log2g null -g scale -out null -t", name, "data")
    assert best.split() == ["1.0", str(float(rate))]


def test_a_kernel_that_no_model_file_holds_is_refused_before_training(run, monkeypatch):
    write_data("data", X, y)
    monkeypatch.setitem(KERNELS, "other", ())
    monkeypatch.delattr(Experiment, "__init__")
    for name in KERNELS.keys() - {"callable", *KERNEL_TYPES.values()}:
        run("train -t", name, "data model", code=1)
        assert f"cannot hold the {name} kernel" in run.err and not Path("model").exists()


@pytest.mark.parametrize("first_index", [0, 1])
def test_gamma_scale_is_the_estimator_s(run, first_index):
    rows = 5 * X + 3
    lines = (" ".join(f"{k}:{v}" for k, v in enumerate(row, first_index)) for row in rows)
    Path("data").write_text("".join(f"{c} {line}\n" for c, line in zip(y, lines, strict=True)))
    run("train -g scale data model")
    found = svmcache.load_model("model", zero_based=True).kernel.gamma
    np.testing.assert_allclose(found, svmcache.SVC().fit(rows, y).kernel_.gamma, rtol=1e-12)


def test_gamma_scale_without_any_feature(run):
    Path("data").write_text("1\n2\n")
    run("train -g scale data model")
    assert "gamma 1\n" in Path("model").read_text()
