"""`exchange.py write FOLDER` stores one of every estimator, and `read` checks them elsewhere."""

import pickle
import sys
from pathlib import Path

import numpy as np
from numpy.testing import assert_allclose, assert_array_equal

import svmcache

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from fixtures.stored_models import MODELS, X, answers, y

action, folder = sys.argv[1], Path(sys.argv[2])
if action == "write":
    folder.mkdir(exist_ok=True)
    for name, fit in MODELS.items():
        model = fit()
        svmcache.save(model, folder / f"{name}.npz")
        (folder / f"{name}.pickle").write_bytes(pickle.dumps(model))
        np.savez(folder / f"{name}.answers.npz", **answers(model))
    model = svmcache.SVC().fit(X, y)
    svmcache.write_libsvm_model(model, folder / "libsvm")
    np.save(folder / "libsvm.npy", model.decision_function(X))
else:
    for name in MODELS:
        unpickled = pickle.loads((folder / f"{name}.pickle").read_bytes())
        for found in map(answers, (svmcache.load(folder / f"{name}.npz"), unpickled)):
            for method, expected in np.load(folder / f"{name}.answers.npz").items():
                if expected.dtype.kind == "f":  # instruction sets round differently
                    assert_allclose(found[method], expected, 0, 1e-9, err_msg=name)
                else:
                    assert_array_equal(found[method], expected, name)
    model = svmcache.read_libsvm_model(folder / "libsvm")
    assert_allclose(model.decision_function(X), np.load(folder / "libsvm.npy"), 0, 1e-9)
    print(f"{len(MODELS)} estimators from {folder} give their answers on {sys.platform}")
