import io
import json
import os
import pickle
import subprocess
import sys
import tempfile
import tracemalloc
import warnings
import zipfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from numpy.testing import assert_array_equal
from sklearn import config_context
from sklearn.datasets import load_iris
from sklearn.model_selection import PredefinedSplit, RepeatedKFold, StratifiedKFold
from sklearn.pipeline import make_pipeline

import svmcache
from svmcache import SVC, SVR, GridSearchCV, NuSVC, NuSVR, OneClassSVM, load, save

X, y = load_iris(return_X_y=True)
METHODS = ("predict", "decision_function", "predict_proba")


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.npz"


def reloaded(model, path):
    save(model, path)
    return load(path)


def assert_same_answers(first, second, rows):
    for method in METHODS:
        if hasattr(first, method):
            assert_array_equal(
                getattr(second, method)(rows), getattr(first, method)(rows), strict=True
            )


def rewrite(path, change):
    """Call `change(manifest, attributes, arrays)` on a saved file's content."""
    with np.load(path) as archive:
        arrays = dict(archive)
    manifest = json.loads(arrays.pop("manifest").tobytes())
    change(manifest, manifest["model"]["fitted"], arrays)
    np.savez(path, manifest=np.frombuffer(json.dumps(manifest).encode(), np.uint8), **arrays)


@pytest.mark.parametrize("kind", [SVC, NuSVC, SVR, NuSVR, OneClassSVM])
@pytest.mark.parametrize("form", ["dense", "float32", "csr", "precomputed"])
def test_predictions_keep_their_bits(path, kind, form):
    rows = {"dense": X, "float32": X.astype("f4"), "csr": sp.csr_array(X)}.get(form, X @ X.T)
    model = kind(kernel="precomputed" if form == "precomputed" else "rbf")
    if kind in (SVC, NuSVC):
        model.set_params(probability=True, random_state=0)
    again = reloaded(model.fit(rows, y), path)
    assert type(again) is kind and again.get_params() == model.get_params()
    assert again.fit_report_ == model.fit_report_ and vars(again).keys() == vars(model).keys()
    assert_same_answers(model, again, rows)


@pytest.mark.parametrize("dtype", ["str", "object", "category"])
def test_string_labels_and_feature_names(path, dtype):
    frame = pd.DataFrame(X, columns=["länge", "b c", '"', "\0"])
    labels = pd.Series(np.array(["setosa", "猫", "a\nb"])[y], dtype=dtype)
    model = SVC(class_weight={"猫": 2.0}).fit(frame, labels)
    again = reloaded(model, path)
    assert_array_equal(again.feature_names_in_, model.feature_names_in_, strict=True)
    assert_same_answers(model, again, frame)


def test_awkward_parameters(path):
    generator = np.random.RandomState(3)
    generator.normal()
    weights = {0: np.float32(2), np.int64(1): 0.5}
    model = SVC(C=np.inf, class_weight=weights, random_state=generator, gamma=np.float64(0.1))
    again = reloaded(model.fit(X[:100], y[:100]), path)
    assert np.inf == again.C and type(again.gamma) is np.float64
    assert repr(again.class_weight) == repr(weights)
    assert_array_equal(again.random_state.normal(size=5), generator.normal(size=5))
    with np.load(path) as archive:
        json.loads(archive["manifest"].tobytes(), parse_constant=pytest.fail)


def test_an_unfitted_model_and_one_without_support_vectors(path):
    assert reloaded(SVR(C=3), path).get_params() == SVR(C=3).get_params()
    flat = SVR(epsilon=10).fit(X, y)
    assert_same_answers(flat, reloaded(flat, path), X)


def test_the_name_is_kept_and_equal_models_give_equal_files(tmp_path):
    model = SVC().fit(X, y)
    save(reloaded(model, tmp_path / "a"), tmp_path / "b")
    save(load(tmp_path / "b"), tmp_path / "c")
    assert (tmp_path / "b").read_bytes() == (tmp_path / "c").read_bytes()


class Derived(SVC):
    pass


@pytest.mark.parametrize("model", [SVC(kernel=lambda a, b: a @ b.T), Derived()])
def test_code_is_refused_and_the_old_file_kept(path, model):
    path.write_bytes(b"old")
    with pytest.raises(ValueError, match=r"Cannot save (SVC\.kernel|Derived).*pickle"):
        save(model.fit(X, y), path)
    assert path.read_bytes() == b"old"


def test_swapped_arguments(path):
    with pytest.raises(TypeError, match="and then a path"):
        save(path, SVC())


def test_cut_or_flipped_files_never_give_another_model(path):
    model = SVC().fit(X[::10], y[::10])
    save(model, path)
    whole = path.read_bytes()
    for at in range(0, len(whole), 37):
        path.write_bytes(whole[:at])
        with pytest.raises(ValueError, match=r"model\.npz is damaged"):
            load(path)
        path.write_bytes(whole[:at] + bytes([whole[at] ^ 0x10]) + whole[at + 1 :])
        try:
            again = load(path)
        except ValueError:
            continue
        assert_same_answers(model, again, X)


@pytest.mark.parametrize("name", ["/dev/stdout", "/dev/fd/1"])
def test_saving_to_a_redirected_descriptor(path, tmp_path, name):
    save(SVC().fit(X, y), path)
    script = f"import os, svmcache as s; s.save(s.load({str(path)!r}), {name!r}); os.write(1, b'.')"
    with open(tmp_path / "out", "wb") as out:
        folder = Path(svmcache.__file__).parents[1]
        subprocess.run([sys.executable, "-c", script], stdout=out, cwd=folder, check=True)
    assert (tmp_path / "out").read_bytes().endswith(b".")
    assert_same_answers(load(path), load(tmp_path / "out"), X)


def test_a_writable_file_in_a_read_only_folder():
    model, user = SVC().fit(X, y), os.getresuid()
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model")
        save(SVC().fit(X[::2], y[::2]), path)
        path.chmod(0o666)
        os.chmod(folder, 0o555)
        if not os.getuid():  # root may write anywhere
            os.setresuid(65534, 65534, 0)
        try:
            save(model, path)
            with pytest.raises(PermissionError):
                save(model, Path(folder, "new"))
        finally:
            os.setresuid(*user)
        assert_same_answers(model, load(path), X)


def test_metadata_requests_are_restored(path):
    with config_context(enable_metadata_routing=True):
        model = SVC().set_fit_request(sample_weight="w").set_score_request(sample_weight=False)
    search = GridSearchCV(model, {"C": [1]}).fit(X, y)
    copies = [reloaded(model, path), reloaded(search, path).best_estimator_]
    for again in (*copies, pickle.loads(pickle.dumps(model))):
        assert again.get_metadata_routing().fit.requests == {"sample_weight": "w"}
        assert again.get_metadata_routing().score.requests == {"sample_weight": False}


def test_loading_in_threads_leaves_the_warning_filters_alone(path):
    save(SVC().fit(X, y), path)
    load(path)
    before = list(warnings.filters)

    def filters_after_loading(_):
        load(path)
        return list(warnings.filters)

    with ThreadPoolExecutor(4) as pool:
        assert all(seen == before for seen in pool.map(filters_after_loading, range(200)))


def test_a_newer_format(path):
    save(SVC(), path)
    rewrite(path, lambda manifest, *_: manifest.update(format=3, model=None))
    with pytest.raises(ValueError, match=r"format 3.*Upgrade"):
        load(path)


@pytest.mark.parametrize(
    "name", ["support_", "n_support_", "dual_coef_", "intercept_", "support_vectors_", "probA_"]
)
@pytest.mark.parametrize("damage", ["short", "text", "nan", "absent"])
def test_inconsistent_arrays(path, name, damage):
    def change(manifest, attributes, arrays):
        key = attributes[name]["name"]
        old = arrays.pop(key)
        if damage == "absent":
            del attributes[name]
        else:
            arrays[key] = {"short": old[1:], "text": old.astype(str), "nan": old * np.nan}[damage]

    save(SVC(probability=True).fit(X[::5], y[::5]), path)
    rewrite(path, change)
    with pytest.raises(ValueError, match="damaged"):
        load(path)


@pytest.mark.parametrize("part", [1, 2])
def test_sparse_indices_out_of_range(path, part):
    def change(manifest, attributes, arrays):
        arrays[attributes["support_vectors_"]["parts"][part]["name"]][1] = 10**6

    save(SVC().fit(sp.csr_array(X), y), path)
    rewrite(path, change)
    with pytest.raises(ValueError, match="damaged"):
        load(path)


@pytest.mark.parametrize(
    "extra",
    [{"formulation": "nu_svr"}, {"_held": [None]}, {"predict": 1}, {"n_features_in_": 400}],
)
def test_attributes_that_a_fit_never_leaves(path, extra):
    save(SVC().fit(X, y), path)
    rewrite(path, lambda manifest, attributes, arrays: attributes.update(extra))
    with pytest.raises(ValueError, match="damaged"):
        load(path)


@pytest.mark.parametrize(("module", "name"), [("this", "s"), ("svmcache", "save")])
def test_only_the_package_s_estimators_can_be_named(path, module, name):
    save(SVC(), path)
    rewrite(path, lambda manifest, *_: manifest["model"].update({"module": module, "class": name}))
    with pytest.raises(ValueError, match="is no estimator"):
        load(path)
    assert "this" not in sys.modules


def test_pickled_arrays_and_pickles_are_not_opened(path):
    np.savez(path, manifest=np.array([{}]))
    with pytest.raises(ValueError, match="not a plain array"):
        load(path)
    path.write_bytes(pickle.dumps(SVC()))
    with pytest.raises(ValueError, match=r"not written by svmcache\.save"):
        svmcache.load(path)


def test_a_claimed_shape_is_not_allocated(path):
    header = io.BytesIO()
    claim = {"descr": "|u1", "fortran_order": False, "shape": (2**31,)}
    np.lib.format.write_array_header_1_0(header, claim)
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("manifest.npy", header.getvalue())
    tracemalloc.start()
    with pytest.raises(ValueError, match="claims"):
        load(path)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2**20


@pytest.mark.parametrize(
    "cv",
    [
        3,
        StratifiedKFold(3, shuffle=True, random_state=1),
        RepeatedKFold(n_splits=2, n_repeats=2, random_state=0),
        PredefinedSplit(np.arange(150) % 2),
        [(np.arange(0, 150, 2), np.arange(1, 150, 2))],
    ],
)
def test_a_fitted_search(path, cv):
    grid = [{"C": np.logspace(0, 1, 2)}, {"kernel": ("poly",), "degree": range(1, 3)}]
    search = GridSearchCV(SVC(), grid, cv=cv, scoring="f1_macro").fit(X, y)
    again = reloaded(search, path)
    assert_same_answers(search, again, X)
    assert again.score(X, y) == search.score(X, y) and repr(again.cv) == repr(cv)
    pd.testing.assert_frame_equal(pd.DataFrame(again.cv_results_), pd.DataFrame(search.cv_results_))
    assert again.fit(X, y).best_score_ == search.best_score_


def test_a_search_around_a_pipeline_is_refused(path):
    with pytest.raises(
        ValueError, match=r"GridSearchCV\.estimator, which holds a Pipeline.*pickle"
    ):
        save(GridSearchCV(make_pipeline(SVC()), {"svc__C": [1]}).fit(X, y), path)
