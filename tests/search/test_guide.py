"""Runs docs/tuning.md on svmguide1, or without SVMCACHE_DATA on generated rows of its shape."""

import os
import re
import shutil
from pathlib import Path

import pytest
from sklearn.datasets import dump_svmlight_file, make_classification

GUIDE = Path(__file__).parents[2] / "docs" / "tuning.md"


def test_the_guide_gives_a_tuned_and_calibrated_model(tmp_path, monkeypatch):
    pyplot = pytest.importorskip("matplotlib.pyplot")
    pyplot.switch_backend("agg")
    if folder := os.environ.get("SVMCACHE_DATA"):
        shutil.copy(Path(folder, "svmguide1"), tmp_path)
    else:
        X, y = make_classification(
            3089, 4, weights=[0.35], class_sep=2, scale=[50, 100, 0.3, 60], random_state=0
        )
        dump_svmlight_file(X, y, str(tmp_path / "svmguide1"), zero_based=False)
    monkeypatch.chdir(tmp_path)
    names = {}
    for block in re.findall(r"```python\n(.*?)```", GUIDE.read_text(), re.DOTALL):
        if "dask" not in block:  # test_spread.py runs that one
            exec(block, names)
    pyplot.close("all")
    assert names["accuracy"] > 0.95 and names["loss"] < 0.13
    assert (tmp_path / "search.png").read_bytes().startswith(b"\x89PNG")
    assert names["model"].fit_report_.status == "converged"
