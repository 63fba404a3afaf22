"""The race and the timing table on tiny inputs: what they report, never how long they take."""

import csv
import json
import os
import time

import numpy as np
import pytest
import race
import timing_table
from harness import figure, in_own_process
from race_report import report, speedups
from sklearn.datasets import load_iris
from workloads import WORKLOADS

from svmcache import SVC

PNG = b"\x89PNG"


@pytest.fixture(autouse=True)
def keep_environment(monkeypatch):
    for name in race.BLAS_OVERRIDES:
        monkeypatch.delenv(name, raising=False)


def test_figures_have_three_digits():
    values = (0.000123456, 0.9996, 12.34, 12345.6)
    assert list(map(figure, values)) == ["0.000123", "1.00", "12.3", "12,346"]


def test_a_process_that_fails_dies_or_is_late_is_reported():
    with in_own_process(map, int, ["1", "one"]) as receive:
        assert receive() == 1
        with pytest.raises(ChildProcessError, match="ValueError"):
            receive()
    with in_own_process(os._exit, 3) as receive, pytest.raises(ChildProcessError, match="code 3"):
        receive()
    with in_own_process(time.sleep, 600) as receive, pytest.raises(TimeoutError):
        receive(0.01)


def test_ratios_are_over_the_fastest_peer_at_each_task():
    def record(workload, library, **times):
        known = {"workload": workload, "library": library, "status": "finished"}
        return known | {"predict_estimated": False} | times

    records = [
        record("a", "svmcache", fit=1, predict=1),
        record("a", "intelex32", fit=9, predict=3),
        record("a", "sklearn", fit=2, predict=50),
        record("b", "svmcache", fit=2, predict=2),
        record("b", "intelex32", fit=16, predict=30),
        record("b", "sklearn", stopped_at=18, predict=24),
    ]
    found = speedups(records)
    assert found["fit"] == pytest.approx(
        {"a": 2, "b": 8, "least": 2, "greatest": 8, "median": 5, "geometric mean": 4}
    )
    assert found["predict"] == pytest.approx(
        {"a": 3, "b": 12, "least": 3, "greatest": 12, "median": 7.5, "geometric mean": 6}
    )
    text = report("A machine.", {}, records)
    assert "| b | 2.00 | 16.0 | stopped at 18.0 |" in text
    assert "| b | 2.00 | 30.0 | 24.0† |" in text


def test_race_checks_every_library_and_skips_missing_data(tmp_path, capsys):
    libraries = ["svmcache", "avx2", "libsvm", "sklearn"]
    options = ["--budget", "0", "--no-tiles", "--patient", "--check", "each-run"]
    folders = ["--data", str(tmp_path), "--output", str(tmp_path)]
    race.main(["--workloads", "iris", "a9a", "--libraries", *libraries, *options, *folders])
    printed = capsys.readouterr()
    assert "a9a: skipped" in printed.err
    assert "| geometric mean |" in printed.out
    assert (tmp_path / "race.png").read_bytes().startswith(PNG)
    records = json.loads((tmp_path / "race.json").read_text())["records"]
    assert {record["library"] for record in records} >= {"svmcache", "avx2", "sklearn"}
    objective = SVC().fit(*WORKLOADS["iris"].load(tmp_path)).fit_report_.objective
    for record in records:
        assert record["objective"] == pytest.approx(objective, rel=1e-5)
        assert record["violation"] < 1.5e-3
        assert min(record["fit"], record["predict"], record["one_row"]) > 0


def test_check_exposes_a_fit_that_stopped_early():
    X, y = load_iris(return_X_y=True)
    model = SVC(tol=0.5, working_set_size=2).fit(X, y)
    record = {"solution": (model.dual_coef_, model.support_, model.classes_, model.intercept_)}
    race.check(record, "SVC", race.full_parameters("SVC", {}, X), X, y)
    assert record["violation"] == pytest.approx(model.fit_report_.violation)
    assert record["violation"] > 0.1


def test_timing_table(tmp_path, capsys):
    sizes = ["--sizes", "10", "100", "--matrix-gb", "1e-5", "--wide-rows", "200"]
    timing_table.main([*sizes, "--cache-sizes", "1", "--repeats", "1", "--output", str(tmp_path)])
    text = capsys.readouterr().out
    assert text.count("needs 0.0000800 GB") == 2
    assert "Ten times the rows cost" in text
    assert (tmp_path / "timing_table.md").read_text() == text
    assert (tmp_path / "timing_table.png").read_bytes().startswith(PNG)
    with (tmp_path / "timing_table.csv").open() as file:
        cells = list(csv.DictReader(file))
    assert np.bincount([int(cell["table"]) for cell in cells]).tolist() == [0, 16, 8, 2]
    for library in ("svmcache", "NumPy"):
        own = timing_table.pick(cells, table="1", library=library, samples="100")
        cached = [cell for cell in own if cell["cached_rows"] != "0"]
        assert len({cell["steps"] for cell in cached}) == 1
        rates = [float(cell["hit_rate"]) for cell in cached]
        assert 0 < rates[0] < rates[1] <= rates[2] < 1
