"""Fuzz a file reader with atheris: python tests/fuzz/readers.py TARGET -max_total_time=60

A target may raise ValueError and nothing else, and what it accepts must be usable.
"""

import io
import sys
import tempfile
from contextlib import nullcontext, suppress
from functools import cache
from pathlib import Path

import numpy as np
import scipy.sparse as sp

if __name__ == "__main__":
    import atheris

with atheris.instrument_imports(include=["svmcache"]) if __name__ == "__main__" else nullcontext():
    from svmcache import SVC, load, read_libsvm_model, save, write_libsvm_model
    from svmcache._engine.rows import to_scipy
    from svmcache.cli._ranges import read_ranges, write_ranges
    from svmcache.io.text import open_output, read_data, write_rows

MODELS = [
    b"svm_type c_svc\nkernel_type polynomial\ndegree 2\ngamma 0.5\ncoef0 1\nnr_class 3\n"
    b"total_sv 3\nrho 0.5 -1 2\nlabel 3 1 2\nprobA -1 -2 -3\nprobB 0 1 0\nnr_sv 1 1 1\nSV\n"
    b"1 1 1:1 \n-1 1 2:0.5 \n-1 -1 1:2 3:1 \n",
    b"svm_type nu_svc\nkernel_type precomputed\nnr_class 2\ntotal_sv 2\nrho 0\nlabel 1 -1\n"
    b"nr_sv 1 1\nSV\n1 0:3 \n-1 0:1 \n",
    b"svm_type one_class\nkernel_type rbf\ngamma 2\nnr_class 2\ntotal_sv 1\nrho 0.5\n"
    b"prob_density_marks -5 -4 -3 -2 -1 1 2 3 4 5\nSV\n1 1:1e-3 7:2 \n",
    b"svm_type nu_svr\nkernel_type linear\nnr_class 2\ntotal_sv 1\nrho 1\nprobA 0.3\nSV\n-2 4:1 \n",
]


def predict_one_row(model):
    if model.kernel_.name != "precomputed" and sp.issparse(model.support_vectors_):
        row = sp.csr_array(([0.5], [0], [0, 1]), shape=(1, model.n_features_in_))
    elif model.n_features_in_ < 10_000:
        row = np.ones((1, model.n_features_in_))
    else:
        return
    assert model.predict(row).shape == (1,)
    if hasattr(model, "predict_proba"):
        model.predict_proba(row)


def model(content, path):
    path.write_bytes(content)
    first = read_libsvm_model(path, zero_based=True)
    write_libsvm_model(first, path, zero_based=True)
    try:
        second = read_libsvm_model(path, zero_based=True)
    except ValueError as error:
        raise AssertionError("the reader refuses the writer's file") from error
    assert (sp.csr_array(first.dual_coef_) != sp.csr_array(second.dual_coef_)).nnz == 0
    assert (first.intercept_ == second.intercept_).all()
    predict_one_row(first)


def ranges(content, path):
    path.write_bytes(content)
    first = read_ranges(path)
    assert (np.diff(first.indices) > 0).all()
    write_ranges(first, path)
    second = read_ranges(path)
    assert first.labels == second.labels and (first.features.least == second.features.least).all()


def data(content, path):
    path.write_bytes(content)
    first = read_data(path)
    assert to_scipy(first.X).has_canonical_format and np.isfinite(first.X.data).all()
    with open_output(path) as file:
        write_rows(file, first.y[:, None], first.X)
    second = read_data(path)
    assert (first.y == second.y).all() and (first.X.data == second.X.data).all()


@cache
def saved_arrays():
    with tempfile.TemporaryDirectory() as folder:
        X = sp.csr_array(np.arange(24.0).reshape(12, 2) % 5)
        save(SVC(probability=True, random_state=0).fit(X, np.arange(12) % 3), Path(folder, "m"))
        with np.load(Path(folder, "m")) as archive:
            return dict(archive)


def manifest(content, path):
    """A checksum guards the whole file, so the manifest is changed inside a sound archive."""
    file = io.BytesIO()
    np.savez(file, **saved_arrays() | {"manifest": np.frombuffer(content, np.uint8)})
    path.write_bytes(file.getvalue())
    loaded = load(path)
    if hasattr(loaded, "support_"):
        with suppress(TypeError):  # from a parameter, such as n_jobs="two"
            predict_one_row(loaded)


TARGETS = {
    "model": (model, MODELS),
    "ranges": (ranges, [b"y\n0 1\n-2 6\nx\n-1 1\n1 0 4\n3 -2.5 2e3\n", b"x\n0 1\n7 1 2\n"]),
    "data": (data, [b"+1 1:0.5 3:-2e-3 # note\r\n\n-1 qid:2 0:12345678901234567890\n2.5\n"]),
    "manifest": (manifest, [saved_arrays()["manifest"].tobytes()]),
}


def main():
    target, seeds = TARGETS[sys.argv.pop(1)]
    with tempfile.TemporaryDirectory() as corpus, tempfile.TemporaryDirectory() as scratch:
        for number, seed in enumerate(seeds):
            Path(corpus, str(number)).write_bytes(seed)

        def attempt(content):
            with suppress(ValueError):
                target(content, Path(scratch, "file"))

        atheris.Setup([*sys.argv, "-malloc_limit_mb=64", corpus], attempt)
        atheris.Fuzz()


if __name__ == "__main__":
    main()
