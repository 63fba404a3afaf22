import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from libsvm_tools import sample, write_data, write_kernel

AXES = "-log2c -1,7,2 -log2g 0,-6,-2"


@pytest.mark.parametrize(
    "options", [AXES, f"{AXES} -v 3 -s 1 -n 0.4", "-log2g null -t 0 -log2c -4,1,1 -w3 2"]
)
def test_the_output_is_that_of_grid_py(run, options):
    script, trainer = shutil.which("svm-grid"), shutil.which("svm-train")
    if not script:
        pytest.skip("svm-grid is not installed")
    write_data("data", *sample((3, 1, 2), 61))
    arguments = f"{options} -e 1e-6 -gnuplot null -svmtrain {trainer}"
    command = [sys.executable, script, *arguments.split(), "-out", "theirs", "data"]
    theirs = subprocess.run(command, check=True, capture_output=True, text=True).stdout
    assert run("grid", arguments, "data") == theirs
    assert Path("data.out").read_text() == Path("theirs").read_text()


@pytest.mark.parametrize(
    ("options", "labels"), [("-s 3", None), ("-s 2 -n 0.2", (1, -1)), ("-t 4", (0, 1))]
)
def test_the_best_rate_is_that_of_train(run, options, labels):
    X, y = sample(labels, 61)
    if options == "-t 4":
        write_kernel("data", X @ X.T, y, range(1, 62))
    else:
        write_data("data", X, y)
    C, gamma, rate = run(f"grid -q -e 1e-7 -png null {AXES} {options} data").split()
    report = run(f"train -e 1e-7 -v 5 -c {C} -g {gamma} {options} data")
    assert float(rate) == pytest.approx(float(report.split("=")[1].split()[0].strip("%")), 1e-4)
    rates = [float(line.split("=")[-1]) for line in Path("data.out").read_text().splitlines()]
    assert len(rates) == 20 and float(rate) == (max if labels else min)(rates)


def test_resuming_keeps_what_is_known(run):
    write_data("data", *sample((0, 1), 40))
    Path("data.out").write_text("log2c=1 log2g=0 rate=101\n")
    lines = run(f"grid -png null {AXES} -resume data").splitlines()
    assert lines[0].startswith("[resumed]") and lines[-1] == "2.0 1.0 101.0" and len(lines) == 21
    assert run(f"grid -q -out null -png null {AXES} -resume data.out data") == "2.0 1.0 101.0\n"
    run("grid -log2g null -resume data", code=1)
    assert "data.out, line 1: expected log2c=... rate=..." in run.err


def test_the_heat_map(run):
    pytest.importorskip("matplotlib")
    write_data("data", *sample((0, 1), 40))
    run(f"grid {AXES} -out null data")
    assert sorted(os.listdir()) == ["data", "data.png"]
    assert Path("data.png").read_bytes().startswith(b"\x89PNG")


def test_resuming_from_another_file_appends(run):
    write_data("data", *sample((0, 1), 40))
    Path("data.out").write_text("log2c=9 log2g=9 rate=50")
    Path("other").write_text("log2c=1 log2g=0 rate=101\n")
    run("grid -png null -log2c 1,2,1 -log2g 0,0,1 -resume other data")
    old, new = Path("data.out").read_text().splitlines()
    assert old == "log2c=9 log2g=9 rate=50" and new.startswith("log2c=2.0 log2g=0.0 rate=")


def test_epsilon_is_searched(run):
    write_data("data", *sample(None, 60))
    arguments = "grid -q -e 1e-7 -s 3 -log2c 0,2,2 -log2g -3,-2,1 -log2p -3,1,2"
    best = run(arguments, "data")
    C, gamma, epsilon, rate = best.split()
    report = run(f"train -e 1e-7 -s 3 -v 5 -c {C} -g {gamma} -p {epsilon} data")
    assert float(rate) == pytest.approx(float(report.split("=")[1].split()[0]), 1e-4)
    assert run(arguments, "-png null -resume data") == best
    assert Path("data.out").read_text().count("log2p=") == 12


@pytest.mark.parametrize(
    ("options", "labels"),
    [("", [1] * 11 + [2]), ("-w1 0", [1, 2] * 6), ("-s 1 -n 0.58", [1] * 17 + [2] * 7)],
)
def test_folds_with_one_class_or_too_few_rows_for_nu(run, options, labels):
    write_data("data", sample(None, len(labels))[0] + np.c_[labels], np.array(labels))
    C, gamma, rate = run(f"grid -q -e 1e-7 -png null {AXES} {options} data").split()
    report = run(f"train -e 1e-7 -v 5 -c {C} -g {gamma} {options} data")
    assert report == f"Cross Validation Accuracy = {float(rate):g}%\n"
