import json
import pickle
from importlib import import_module
from pathlib import Path

import numpy as np
import pytest
from fixtures.stored_models import MODELS, WORDS, X, answers, y
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone

import svmcache
from svmcache._engine.schema import FORMAT, FORMULATION_OF
from svmcache._estimators.base import StoredEstimator
from svmcache.io._encoding import _MODULES

FIXTURES = Path(__file__).parents[1] / "fixtures"
FOLDER = FIXTURES / f"format{FORMAT}"
STORED = sorted(FIXTURES.glob("format*/*.json"))
SEARCHES = {"GridSearchCV", "RandomizedSearchCV"}


class PublicUnpickler(pickle.Unpickler):
    def find_class(self, module, name):
        if module.startswith(("svmcache", "sklearn.utils")):
            assert "._" not in module and name in import_module(module).__all__
        return super().find_class(module, name)


def unpickle(path):
    with open(path, "rb") as file:
        return PublicUnpickler(file).load()


def test_every_estimator_has_a_fixture():
    modules = map(import_module, _MODULES)
    public = {name: getattr(module, name) for module in modules for name in module.__all__}
    classes = {name: kind for name, kind in public.items() if isinstance(kind, type)}
    estimators = {
        name
        for name, kind in classes.items()
        if issubclass(kind, StoredEstimator) and hasattr(kind, "fit")
    }
    assert estimators == MODELS.keys() == {path.stem for path in FOLDER.iterdir()}


@pytest.mark.parametrize(("suffix", "read"), [("npz", svmcache.load), ("pickle", unpickle)])
@pytest.mark.parametrize("path", STORED, ids=lambda path: f"{path.parent.name}-{path.stem}")
def test_every_format_still_gives_its_answers(path, suffix, read):
    model = read(path.with_suffix(f".{suffix}"))
    assert type(model).__name__ == path.stem and type(clone(model)) is type(model)
    assert_stored_answers(model, path)
    assert_stored_answers(pickle.loads(pickle.dumps(model)), path)


@pytest.mark.parametrize(
    "path", [path for path in STORED if path.stem in {*FORMULATION_OF, *SEARCHES}], ids=str
)
def test_load_model_gives_them_too(path):
    model, rows = svmcache.load_model(path.with_suffix(".npz")), X[::-1, ::-1] * 0.9
    estimator = svmcache.load(path.with_suffix(".npz"))
    for method, expected in answers(estimator).items():
        assert_array_equal(getattr(model, method)(rows), expected)


@pytest.mark.parametrize("name", ["MomentumSVC", "MomentumSVR"])
def test_format_1_goes_on_training(name):
    model = svmcache.load(FIXTURES / "format1" / f"{name}.npz")
    targets, before = WORDS if name.endswith("C") else y, model.coef_
    assert model.partial_fit(X, targets).t_ == 2 * len(X) and (model.coef_ != before).any()


def assert_stored_answers(model, path):
    found = answers(model)
    for method, expected in json.loads(path.read_text()).items():
        if found[method].dtype.kind == "f":  # instruction sets round differently
            assert_allclose(found[method], expected, 0, 1e-9)
        else:
            assert_array_equal(found[method], np.array(expected))


@pytest.mark.parametrize("name", MODELS)
def test_a_new_fit_keeps_its_bits(tmp_path, name):
    model = MODELS[name]()
    svmcache.save(model, tmp_path / "saved")
    (tmp_path / "pickled").write_bytes(pickle.dumps(model))
    for again in (svmcache.load(tmp_path / "saved"), unpickle(tmp_path / "pickled")):
        for before, after in zip(answers(model).values(), answers(again).values(), strict=True):
            assert_array_equal(after, before, strict=True)


@pytest.mark.parametrize("name", sorted(MODELS.keys() - SEARCHES))
@pytest.mark.parametrize("damage", ["short", "nan", "absent"])
def test_damaged_weights_are_refused(tmp_path, name, damage):
    model = svmcache.load(FOLDER / f"{name}.npz")
    attribute = "dual_coef_" if hasattr(model, "dual_coef_") else "coef_"
    weights = vars(model).pop(attribute)
    if damage != "absent":
        setattr(model, attribute, weights[..., 1:] if damage == "short" else weights * np.nan)
    svmcache.save(model, tmp_path / "saved")
    with pytest.raises(ValueError, match="damaged"):
        svmcache.load(tmp_path / "saved")
