from pathlib import Path

import numpy as np
import pytest
from libsvm_tools import libsvm, sample, write_data

RANGES = "y\n0 1\n2 6\nx\n-1 1\n1 0 4\n3 -2 2\n"


@pytest.mark.parametrize("options", ["", "-l 0", "-l -3.5 -u 1e7 -y -1 2"])
@pytest.mark.parametrize("n_rows", [3, 12_000])
def test_output_and_ranges_are_svm_scale_s_to_the_byte(run, options, n_rows):
    for name, seed in (("train", 0), ("test", 1)):
        X, y = sample(None, n_rows, seed)
        extra = [np.full(n_rows, 3 + seed), 0 * y + seed * y, abs(X[:, 0]), 5 + abs(y)]
        write_data(name, np.column_stack([X, *extra])[:, : 9 - seed], y)
    theirs = libsvm("scale", *options.split(), "-s", "theirs", "train")
    assert run("scale", options, "-s ours train").splitlines() == theirs.splitlines()
    assert Path("ours").read_bytes() == Path("theirs").read_bytes()
    theirs = libsvm("scale", "-r", "theirs", "test")
    assert run("scale -r ours test").splitlines() == theirs.splitlines()
    assert "left out: index 6, 7" in run.err


def test_index_zero_and_a_huge_index_are_ordinary_features(run):
    Path("data").write_text("1 0:2 2000000000:4\n2 0:4\n3 0:3 2000000000:1\n")
    scaled = "1 2000000000:1 \n2 0:1 \n3 0:0.5 2000000000:0.25 \n"
    assert run("scale -l 0 -s range data") == run("scale -r range data") == scaled
    assert run.err == ""


def test_rows_without_features_and_a_warning_on_filling_in(run):
    Path("data").write_text("1\n2\n")
    assert run("scale data") == "1 \n2 \n"
    Path("data").write_text("1 1:1\n2\n")
    assert run("scale data") == "1 1:1 \n2 1:-1 \n" and "-l 0" in run.err


@pytest.mark.parametrize(
    "text",
    [
        RANGES,
        "\ufeff" + RANGES.replace("\n", "\r\n\r\n").replace(" ", "\t"),
        "# note\n" + RANGES[:-1],
        RANGES.replace("1 0 4\n", "") + "2 7 7\n1 0 4\n",
    ],
)
def test_variations_of_a_range_file(run, text):
    Path("data").write_text("3 1:1 3:4\n")
    Path("range").write_bytes(text.encode())
    assert run("scale -r range data") == "0.25 1:-0.5 3:2 \n"


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (RANGES, "", "range, line 1: expected the line 'x'"),
        ("x\n", "", "range, line 4: expected the line 'x'"),
        ("-1 1", "1 -1", "range, line 5: the features' lower and upper limits are out of order"),
        ("2 6", "2", "range, line 3: expected two numbers"),
        ("3 -2 2\n", "3 -2", "range, line 7: expected an index, its least value and its greatest"),
        ("3 -2 2", "3 nan 2", "range, line 7: expected an index"),
        ("3 -2 2", "3 -2 2 4:1", "range, line 7: expected three numbers"),
        ("3 -2 2", "3 2 -2", "range, line 7: the least value is above"),
        ("3 -2 2", "1 -2 2", "range, line 7: this index has a range already"),
        ("3 -2 2", "1e12 -2 2", "range, line 7: an index is a whole number"),
        ("2 6", "2 2", "data, line 1: the label scales to no finite number"),
        ("3 -2 2", "3 -1e308 1e308", "data: scaling index 3 overflows"),
    ],
)
def test_faults_of_a_range_file(run, old, new, message):
    Path("data").write_text("3 1:1 3:4\n")
    Path("range").write_text(RANGES.replace(old, new))
    assert run("scale -r range data", code=1) == ""
    assert run.err.startswith(f"svmcache: {message}")
