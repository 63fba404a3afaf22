import pickle
import tracemalloc

import numpy as np
import pytest
import scipy.sparse as sp
from libsvm_tools import libsvm, sample, write_data, write_kernel
from numpy.testing import assert_allclose, assert_array_equal

from svmcache import (
    SVC,
    SVR,
    NuSVC,
    NuSVR,
    OneClassSVM,
    load,
    read_libsvm_model,
    save,
    write_libsvm_model,
)

KINDS = [SVC, NuSVC, OneClassSVM, SVR, NuSVR]
KERNELS = ["linear", "poly", "rbf", "sigmoid", "precomputed"]
CASES = [(0, (-1, 1)), (0, (5, 2)), (0, (2, 5)), (0, (7, -3, 9, 0)), (1, (3, 1, 2)), (2, (1, -1))]
CASES += [(3, None), (4, None)]
MODEL = """svm_type c_svc
kernel_type rbf
gamma 0.5
nr_class 2
total_sv 3
rho 0.25
label 1 -1
nr_sv 2 1
SV
0.5 1:1 2:0.25 \n0.5 2:-1 \n-1 1:-1 2:0.75 \n"""


@pytest.fixture(autouse=True)
def in_scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def read(text, **options):
    with open("model", "wb") as file:
        file.write(text.encode())
    return read_libsvm_model("model", **options)


def files(labels, kernel):
    """Write "train" and "test", and return the same rows."""
    (X, y), (T, t) = sample(labels), sample(labels, 400, seed=1)
    if kernel == "precomputed":
        X, T = X @ X.T, T @ X.T
        write_kernel("train", X, y, range(1, len(y) + 1))
        write_kernel("test", T, t, [0] * len(t))
    else:
        write_data("train", X, y)
        write_data("test", T, t)
    return X, y, T


def assert_predicts_as_libsvm(model, T):
    libsvm("predict", "test", "model", "out")
    assert_allclose(model.predict(T), np.loadtxt("out"), rtol=0, atol=1e-9)
    if hasattr(model, "predict_proba"):
        libsvm("predict", "-b", 1, "test", "model", "out")
        with open("out") as file:
            order = np.array(file.readline().split()[1:], int).argsort()
        # LIBSVM stops coupling more than two classes at a residual of 0.005 / classes.
        slack = 1e-6 if len(order) == 2 else 5e-3
        assert_allclose(
            model.predict_proba(T), np.loadtxt("out", skiprows=1)[:, 1:][:, order], 0, slack
        )


@pytest.mark.parametrize("kernel", KERNELS)
@pytest.mark.parametrize(("svm_type", "labels"), CASES)
def test_libsvm_s_models_predict_here(svm_type, labels, kernel):
    _, _, T = files(labels, kernel)
    options = ["-s", svm_type, "-t", KERNELS.index(kernel), "-d", 2, "-r", 0.3, "-g", 0.1]
    libsvm("train", *options, "-b", int(svm_type != 2), "train", "model")
    model = read_libsvm_model("model", T.shape[1])
    assert isinstance(model, KINDS[svm_type])
    if svm_type < 2:
        assert model.classes_.tolist() == sorted(labels)
    assert_predicts_as_libsvm(model, T)

    write_libsvm_model(model, "again")
    with open("model") as theirs, open("again") as ours:
        assert ours.read().partition("SV\n")[0] == theirs.read().partition("SV\n")[0]
    assert_array_equal(read_libsvm_model("again", T.shape[1]).predict(T), model.predict(T))


@pytest.mark.parametrize("kernel", KERNELS)
@pytest.mark.parametrize(("svm_type", "labels"), CASES)
def test_our_models_predict_in_libsvm(svm_type, labels, kernel):
    X, y, T = files(labels, kernel)
    model = KINDS[svm_type](kernel=kernel, degree=2, coef0=0.3, gamma=0.1)
    if svm_type < 2:
        model.set_params(probability=True, random_state=0)
    write_libsvm_model(model.fit(X, y), "model")
    assert_predicts_as_libsvm(model, T)


def test_a_tied_vote_goes_to_the_first_label_of_the_file():
    head = "svm_type c_svc\nkernel_type linear\nnr_class 3\ntotal_sv 0\nrho -1 1 -1\n"
    model = read(head + "label 5 9 2\nnr_sv 0 0 0\nSV\n")
    save(model, "saved")
    for each in (model, load("saved"), pickle.loads(pickle.dumps(model))):
        assert each.predict([[0.0]]).tolist() == [5]
    X, y = sample((5, 9, 2))
    assert_array_equal(model.fit(X, y).predict(X), SVC(kernel="linear").fit(X, y).predict(X))
    assert "labels" not in model.fit_report_


def test_a_decision_of_zero_keeps_its_class_both_ways():
    assert read(MODEL.replace("rho 0.25", "rho 0")).predict([[1e3, 0]]).tolist() == [-1]
    model = SVC(gamma=1).fit([[-1.0], [1.0]], [-1, 1])
    model.intercept_ = np.zeros(1)
    write_libsvm_model(model, "model")
    assert read_libsvm_model("model").predict([[1e3]]) == model.predict([[1e3]])


@pytest.mark.parametrize("form", [np.asarray, np.float32, sp.csr_array])
@pytest.mark.parametrize("labels", [(-1, 1), (0, 1, 2)])
def test_every_digit_survives(labels, form):
    X, y = sample(labels)
    X = form(X / 3 + 1e7 * (form is not np.float32))
    model = SVC().fit(X, y)
    write_libsvm_model(model, "model.gz")
    again = read_libsvm_model("model.gz")
    assert (again.support_vectors_ != sp.csr_array(model.support_vectors_)).nnz == 0
    assert_array_equal(again.decision_function(X), model.decision_function(X))


def test_the_width_survives_and_can_be_raised():
    X, y = sample((0, 1))
    write_libsvm_model(SVC().fit(np.pad(X, ((0, 0), (0, 3))), y), "model")
    assert [read_libsvm_model("model", n).n_features_in_ for n in (None, 2, 20)] == [8, 8, 20]


def test_index_zero_needs_the_caller_s_word():
    text = MODEL.replace(" 1:-1", " 0:-1")
    with pytest.raises(ValueError, match=r"line 12: index 0.*zero_based=True"):
        read(text)
    assert read(text, zero_based=True).support_vectors_.toarray()[0].tolist() == [-1, 0, 0.75]


def test_models_without_support_vectors():
    X, y = sample(None)
    flat = SVR(epsilon=100).fit(X, y)
    write_libsvm_model(flat, "model")
    assert_array_equal(read_libsvm_model("model", 5).predict(X), flat.predict(X))
    text = "svm_type c_svc\nkernel_type linear\nnr_class 1\ntotal_sv 0\nrho\nlabel 4\nnr_sv 0\nSV\n"
    single = read(text, n_features=5)
    assert set(single.predict(X)) == {4}
    write_libsvm_model(single, "again")
    with open("again") as file:
        assert file.read() == text


@pytest.mark.parametrize(
    "text",
    [
        MODEL.replace("\n", "\r\n"),
        "\ufeff" + MODEL,
        MODEL.replace(" ", "\t"),
        "# note\n" + MODEL.replace("\n", " # note\n\n"),
        MODEL.replace(" \n", "\n"),
        MODEL[:-1],
    ],
)
def test_ordinary_variations(text):
    rows = [[0.3, -0.2]]
    assert read(text).decision_function(rows) == read(MODEL).decision_function(rows)


@pytest.mark.filterwarnings("error")
def test_every_cut_is_noticed():
    for length in range(len(MODEL) - 1):
        with pytest.raises((ValueError, UserWarning), match=r"model, line \d+: "):
            read(MODEL[:length])


def test_a_last_line_that_ends_in_a_digit_is_read():
    with pytest.warns(UserWarning, match="line 12: the last line has no newline"):
        model = read(MODEL.rstrip())
    assert model.decision_function([[0.3, -0.2]]) == read(MODEL).decision_function([[0.3, -0.2]])


@pytest.mark.parametrize("labels", [(0, 1), (-1, 1), (4, 2, 9, 7), None])
@pytest.mark.parametrize("kernel", ["linear", "rbf"])
def test_rows_far_from_the_origin_predict_in_libsvm(kernel, labels):
    (X, y), (T, t) = sample(labels), sample(labels, seed=1)
    model = (SVC if labels else SVR)(kernel=kernel, gamma=0.2).fit(X + 1e8, y)
    write_data("test", T + 1e8, t)
    write_libsvm_model(model, "model")
    libsvm("predict", "test", "model", "out")
    assert_allclose(np.loadtxt("out"), model.predict(T + 1e8), 0, 1e-6)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("rho 0.25\n", "", "line 8: the header ends without a rho line"),
        ("gamma 0.5\n", "", "line 8: the header ends without a gamma line"),
        ("gamma 0.5", "gamma -1", "line 3: gamma is negative"),
        ("gamma 0.5", "gamma 1\ngamma 2", "line 4: a second gamma"),
        ("gamma 0.5", "bias 1", "line 3: 'bias' is not a header word"),
        ("c_svc", "w_svm", "line 1: svm_type is 'w_svm'"),
        ("rho 0.25", "rho nan", "line 6: expected a number, found 'nan'"),
        ("rho 0.25", "rho 1 2", "line 6: rho has 2 values, and needs 1"),
        ("label 1 -1", "label 1 1", "line 7: label names a class twice"),
        ("label 1 -1", "label 0.2 0.7", "line 7: label takes whole numbers"),
        ("nr_sv 2 1", "nr_sv 2 2", "line 8: nr_sv does not add up"),
        ("nr_sv 2 1", "nr_sv 4 -1", "line 8: nr_sv takes whole numbers"),
        ("SV\n", "probA -1\nSV\n", "line 10: the header ends without a probB"),
        ("SV\n", "SV\n1 1:1\n", "line 13: a support vector beyond"),
        ("0.5 2:-1", "2:-1", "line 11: expected a finite number as a coefficient"),
        ("2:-1", "2:.", "line 11: expected a finite number"),
        ("rbf", "precomputed", "line 10: expected 0:serial_number"),
        ("nr_class 2", "nr_class 2000000000", "line 6: rho has 1 values"),
        (
            "3\nrho 0.25\nlabel 1 -1\nnr_sv 2",
            "2000000000\nrho 0\nlabel 1 2\nnr_sv 1999999999",
            "cut",
        ),
    ],
)
def test_a_fault_names_its_line_and_allocates_nothing(old, new, message):
    tracemalloc.start()
    with pytest.raises(ValueError, match=f"^model, .*{message}"):
        read(MODEL.replace(old, new))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2**22


@pytest.mark.parametrize(
    ("model", "labels", "message"),
    [
        (SVC(), ("a", "b"), "'a' is not"),
        (SVC(), (0, 2**31), "2147483648 is not"),
        (SVC(kernel=lambda a, b: a @ b.T), (0, 1), "callable"),
    ],
)
def test_what_the_format_cannot_hold(tmp_path, model, labels, message):
    with pytest.raises(ValueError, match=message):
        write_libsvm_model(model.fit(*sample(labels)), "model")
    assert not list(tmp_path.iterdir())
