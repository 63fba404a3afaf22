import os
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from libsvm_tools import libsvm, sample, write_data, write_kernel
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics.pairwise import rbf_kernel

from svmcache import SVC, SVR, GridSearchCV, OneClassSVM, read_libsvm_model, save
from svmcache.momentum import MomentumSVC

NUMBER = r"-?\d+\.?\d*(?:e[-+]\d+)?"
CASES = [
    ("", (-1, 1)),
    ("-c 4 -g 0.5 -w5 3 -w5 0.5 -w2 0.5 -h 0 -m 1", (5, 2)),
    ("-t 0 -w-3 4", (7, -3, 9, 0)),
    ("-t 1 -d 2 -r 1 -g 0", (0, 1)),
    ("-t 3 -r -1 -g 0.02", (1, -1)),
    ("-s 1 -n 0.6 -c 0 -w1 5", (-1, 1)),
    ("-s 1 -n 0.4", (3, 1, 2)),
    ("-s 2 -n 0.2", (1, -1)),
    ("-s 3 -p 0.2 -c 2", None),
    ("-s 4 -n 0.3", None),
]


def prepare(labels):
    write_data("train", *sample(labels))
    write_data("test", *sample(labels, 300, seed=1))


def assert_same_text(ours, theirs, tolerance):
    assert re.sub(NUMBER, "#", ours) == re.sub(NUMBER, "#", theirs)
    ours, theirs = (np.array(re.findall(NUMBER, text), float) for text in (ours, theirs))
    assert_allclose(ours, theirs, tolerance, tolerance)


def assert_predictions_agree(run, *options, model="ours", tolerance=1e-9):
    """Our model here and `model` in svm-predict give the same report and the same file."""
    report = run("predict", *options, "test ours here")
    assert_same_text(report, libsvm("predict", *options, "test", model, "there"), tolerance)
    assert_same_text(Path("here").read_text(), Path("there").read_text(), tolerance)


@pytest.mark.parametrize(("options", "labels"), CASES)
def test_the_same_arguments_give_the_same_model(run, options, labels):
    prepare(labels)
    theirs = libsvm("train", "-e", 1e-7, *options.split(), "train", "theirs")
    ours = run("train -e 1e-7", options, "train ours")
    for line in ours.splitlines()[1:]:
        (match,) = re.findall(rf"^{line.partition('=')[0]}=.*", theirs, re.MULTILINE)
        assert_same_text(line, match, 1e-4)
    assert_same_text(Path("ours").read_text(), Path("theirs").read_text(), 2e-3)
    assert_predictions_agree(run)
    assert_predictions_agree(run, model="theirs", tolerance=1e-4)


@pytest.mark.parametrize("folds", [4, 500])
@pytest.mark.parametrize(("options", "labels"), CASES[::2] + CASES[7:8])
def test_cross_validation_uses_libsvm_s_folds(run, options, labels, folds):
    write_data("train", *sample(labels, 50))
    arguments = f"-q -e 1e-7 -v {folds} {options} train"
    assert_same_text(run("train", arguments), libsvm("train", *arguments.split()), 1e-4)
    assert os.listdir() == ["train"]


def test_the_seed_chooses_the_folds_and_threads_change_nothing(run):
    prepare(None)
    reports = [run(f"train -s 3 -v 3 {o} train") for o in ("", "--seed=1 --jobs 1", "--seed 2")]
    assert reports[0] == reports[1] != reports[2]


def test_a_fold_that_is_left_with_one_class(run):
    Path("train").write_text("1 1:1\n1 1:2\n1 1:3\n2 1:9\n")
    assert run("train -v 4 train") == "Cross Validation Accuracy = 75%\n"


@pytest.mark.parametrize("labels", [(-1, 1), (5, 2), (7, -3, 9, 0)])
def test_class_probabilities(run, labels):
    prepare(labels)
    run("train -b 1 train ours")
    assert_predictions_agree(run)
    run("predict -b 1 test ours here")
    libsvm("predict", "-b", 1, "test", "ours", "there")
    assert Path("here").read_text().splitlines()[0] == Path("there").read_text().splitlines()[0]
    here, there = (np.loadtxt(name, skiprows=1) for name in ("here", "there"))
    assert_allclose(here[:, 1:], there[:, 1:], 0, 2e-6 if len(labels) == 2 else 5e-3)
    clear = np.diff(np.sort(there[:, 1:])[:, -2:]).ravel() > 0.01
    assert_array_equal(here[clear, 0], there[clear, 0])


def test_regression_probabilities(run):
    prepare(None)
    theirs = libsvm("train", "-s", 3, "-b", 1, "-e", 1e-7, "train", "theirs")
    ours = run("train -s 3 -b 1 -e 1e-7 train ours")
    sigmas = [
        float(re.search(r"Prob.*\nz: Laplace.*sigma=(.*)", text)[1]) for text in (ours, theirs)
    ]
    assert_allclose(*sigmas, 1e-5)
    assert_predictions_agree(run, "-b", 1, model="theirs", tolerance=1e-4)


def test_one_class_probabilities(run):
    svmutil = pytest.importorskip("libsvm.svmutil")
    prepare((1, -1))
    run("train -s 2 -n 0.3 -b 1 train ours")
    run("predict -b 1 test ours here")
    assert Path("here").read_text().startswith("label normal outlier\n")
    model = svmutil.svm_load_model("ours")
    labels, _, shares = svmutil.svm_predict(*svmutil.svm_read_problem("test"), model, "-b 1 -q")
    assert_allclose(np.loadtxt("here", skiprows=1), np.column_stack([labels, shares]), 0, 1e-9)

    # Rows on the boundary fall on either side, which moves each bin's edge by a few rows.
    theirs = svmutil.svm_train(*svmutil.svm_read_problem("train"), "-s 2 -n 0.3 -b 1 -q")
    marks = read_libsvm_model("ours").fit_report_.density_marks
    assert_allclose(marks, theirs.prob_density_marks[:10], 0, 0.1 * np.ptp(marks))


def test_one_class_marks_split_each_side_evenly(run):
    X, y = sample((1,), 200)
    write_data("train", X, y)
    run("train -s 2 -b 1 train")
    decisions = np.sort(OneClassSVM(gamma=0.2).fit(X).decision_function(X))
    marks = read_libsvm_model("train.model").fit_report_.density_marks
    assert marks[4] < 0 < marks[5]
    assert_allclose(np.diff(decisions.searchsorted(marks))[1:-1], 20, atol=8)
    write_data("train", X[:6], y[:6])
    run("train -s 2 -b 1 train")
    assert "no probabilities" in run.err and "marks" not in Path("train.model").read_text()


@pytest.mark.parametrize(("options", "labels"), [("", (3, 1, 2)), ("-s 3", None)])
def test_a_precomputed_kernel_with_rows_left_out_and_shuffled(run, options, labels):
    (X, y), (T, t) = sample(labels), sample(labels, seed=1)
    rows = np.random.default_rng(0).permutation(len(y))[:80]
    write_kernel("train", np.exp(X @ X.T / 9)[rows], y[rows], rows + 1)
    write_kernel("test", np.exp(T @ X.T / 9), t, [0] * len(t))
    arguments = f"-q -t 4 -e 1e-7 {options} train"
    run("train", arguments, "ours")
    libsvm("train", *arguments.split(), "theirs")
    assert_predictions_agree(run)
    assert_predictions_agree(run, model="theirs", tolerance=1e-3)
    assert_same_text(
        run("train -v 3", arguments), libsvm("train", "-v", 3, *arguments.split()), 1e-3
    )


@pytest.mark.parametrize("train_base", [0, 1])
@pytest.mark.parametrize(("width", "base"), [(3, 1), (8, 1), (5, 0), (5, 2_000_000_000)])
def test_an_index_means_the_same_in_every_file(run, train_base, width, base):
    X, y = sample(None)
    write_data("train", X, y, train_base)
    write_data("test", np.tile(X, 2)[:, :width], y, base)
    run("train -s 3 -e 1e-7 train ours")
    libsvm("train", "-s", 3, "-e", 1e-7, "train", "theirs")
    assert_predictions_agree(run, "-q", model="theirs", tolerance=1e-4)


def test_tied_votes_go_as_in_libsvm(run):
    generator = np.random.default_rng(0)
    write_data("train", generator.normal(size=(100, 3)), np.resize([4, 1, 5, 2, 3], 100))
    write_data("test", generator.normal(size=(500, 3)), np.ones(500))
    libsvm("train", "train", "ours")
    assert_predictions_agree(run)
    arguments = "-q -e 1e-7 -c 9 -w5 2 -v 5 train"
    assert run("train", arguments) == libsvm("train", *arguments.split())


def test_a_single_class(run):
    Path("test").write_text("1234567 1:1\n1234567 1:2\n")
    run("train -b 1 test ours")
    assert "only class 1234567" in run.err
    assert_predictions_agree(run)
    run("predict -b 1 test ours here")
    assert Path("here").read_text() == "labels 1234567\n1234567 1\n1234567 1\n"


def test_default_names_and_silence(run):
    os.mkdir("folder")
    write_data("folder/rows.txt", *sample((0, 1)))
    assert run("train -q folder/rows.txt") == run.err == ""
    assert run("predict -q folder/rows.txt rows.txt.model out") == run.err == ""
    assert run("predict -q folder/rows.txt rows.txt.model -") == Path("out").read_text()


# The guide prints 96.15%. One test row lies 0.0002 from the optimum's boundary, so it depends on
# where within the tolerance a solver stops: svm-train gives 96.125% with -e 0.0005 or less.
GUIDE = {
    "svmguide1": ("-c 2 -g 2", ["66.925%", "96.15% 96.125%", "96.875%"]),
    "svmguide3": ("-c 128 -g 0.125", ["2.43902%", "12.1951%", "87.8049%"]),
}


@pytest.mark.parametrize("name", GUIDE)
def test_the_answers_of_the_practical_guide(run, name):
    raw = Path(os.environ.get("SVMCACHE_DATA", "."), name)
    if not raw.exists():
        pytest.skip(f"{name} is not in SVMCACHE_DATA")
    Path("scaled").write_text(run("scale -l -1 -u 1 -s range", raw))
    Path("scaled.t").write_text(run(f"scale -r range {raw}.t"))
    tuned, answers = GUIDE[name]
    runs = [("", raw), ("", "scaled"), (tuned, "scaled")]
    for (options, data), answer in zip(runs, answers, strict=True):
        run("train", options, data, "model")
        assert run(f"predict {data}.t model out").split()[2] in answer.split()


@pytest.mark.parametrize("options", ["-n 0.3", "-n 0.5 -c 0.001", "-n 1 -c 10", "-n 0.1 -t 0"])
def test_nu_svr_prints_its_epsilon(run, options):
    prepare(None)
    arguments = f"-s 4 -e 1e-7 {options} train"
    reports = run("train", arguments), libsvm("train", *arguments.split())
    assert_same_text(*(re.search("epsilon = .*", report)[0] for report in reports), 1e-4)


def test_cross_validation_with_nu_near_its_limit(run):
    X, y = sample((0, 1), 100)
    kept = (y == 0) | (np.arange(100) < 44)
    write_data("train", X[kept] + 2 * y[kept, None], y[kept])
    assert float(run("train -s 1 -n 0.61 -v 5 train").split()[-1].strip("%")) > 90


@pytest.mark.parametrize(
    ("weights", "labels"),
    [
        ("-w1 0", (1, -1)),
        ("-w-1 0", (1, -1)),
        ("-w1 0 -w2 0", (2, 1)),
        ("-w1 0", (3, 1, 2)),
        ("-w2 0 -w3 0", (3, 1, 2)),
    ],
)
def test_a_class_of_weight_zero(run, weights, labels):
    prepare(labels)
    arguments = f"-q -e 1e-7 {weights} train"
    run("train", arguments, "ours")
    libsvm("train", *arguments.split(), "theirs")
    assert_predictions_agree(run)
    assert_predictions_agree(run, model="theirs")
    assert run("train -v 3", arguments) == libsvm("train", "-v", 3, *arguments.split())
    Path("theirs").replace("ours")
    assert_predictions_agree(run)


@pytest.mark.parametrize("rows", ["", "nan 1:1\n1 2:1\n-inf 1:-1\n"])
@pytest.mark.parametrize(("options", "labels"), [("-s 0", (1, -1)), ("-s 3", None)])
def test_an_empty_test_file_and_unknown_labels(run, options, labels, rows):
    prepare(labels)
    Path("test").write_text(rows)
    run("train -b 1", options, "train ours")
    for flag in (0, 1):
        theirs = libsvm("predict", "-b", flag, "test", "ours", "there").replace("-nan", "nan")
        assert run(f"predict -b {flag} test ours here") == theirs
        assert_same_text(Path("here").read_text(), Path("there").read_text(), 2e-6)


@pytest.mark.parametrize(("options", "labels"), [("-s 0", (1, -1)), ("-s 3", None)])
def test_probabilities_that_are_nan_matter_only_with_b(run, options, labels):
    prepare(labels)
    run("train -b 1", options, "train ours")
    Path("ours").write_text(re.sub("probA .*", "probA -nan", Path("ours").read_text()))
    assert_predictions_agree(run, "-q")
    run("predict -b 1 test ours here", code=1)
    assert "the model has no probabilities" in run.err


def test_rows_without_labels(run):
    prepare((3, 1, 2))
    Path("bare").write_text(re.sub(r"(?m)^\d ", "", Path("test").read_text()))
    run("scale -s range train")
    scaled = re.sub(r"(?m)^\d ", "", run("scale -r range test"))
    assert run("scale -r range bare") == scaled
    run("train train ours")
    run("predict test ours there")
    assert run("predict bare ours here") == ""
    assert Path("here").read_text() == Path("there").read_text()
    Path("bare").write_text("# rows\n1:1\n\n2:1\n")
    run("predict bare ours here", code=1)
    assert "bare, line 3: a blank line" in run.err


@pytest.mark.parametrize("width", [3, 5, 7])
@pytest.mark.parametrize(
    ("model", "labels"),
    [
        (SVC(gamma=0.2), ("b", "a", "c")),
        (SVC(kernel="linear"), (4, 2)),
        (SVR(gamma=0.2), None),
        (MomentumSVC(random_state=0), (4, 2)),
        (GridSearchCV(SVC(gamma=0.2), {"C": [1, 4]}), (4, 2)),
    ],
)
def test_a_saved_model(run, model, labels, width):
    (X, y), T = sample(labels), np.tile(sample(labels, seed=1)[0], 2)[:, :width]
    write_data("test", T, np.ones(len(T)))
    save(model.fit(pd.DataFrame(X, columns=list("abcde")), y), "model.npz")
    run("predict test model.npz out")
    assert run.err == ""
    X, T = (np.pad(rows, ((0, 0), (0, 7 - rows.shape[1]))) for rows in (X, T))
    if labels:
        assert Path("out").read_text().split() == list(map(str, model.fit(X, y).predict(T)))
    else:
        K = rbf_kernel(T, X[model.support_], gamma=model.gamma)
        assert_allclose(np.loadtxt("out"), K @ model.dual_coef_[0] + model.intercept_, 0, 1e-9)


def test_a_saved_model_s_probabilities_and_refusals(run):
    X, y = sample(("b", "a", "c"))
    model = SVC(probability=True, random_state=0).fit(X, y)
    save(model, "model.npz")
    write_data("test", X, np.ones(len(X)))
    run("predict -b 1 test model.npz out")
    assert Path("out").read_text().startswith("labels a b c\n")
    shares = np.loadtxt("out", skiprows=1, usecols=(1, 2, 3))
    assert_allclose(shares, model.predict_proba(X), 0, 1e-6)
    Path("test").write_text("1 1:1\n1 0:1\n")
    run("predict test model.npz out", code=1)
    assert "test, line 2: index 0" in run.err
    save(SVC(), "model.npz")
    Path("test").write_text("1 1:1\n")
    run("predict test model.npz out", code=1)
    assert "takes a fitted kernel or linear model" in run.err
