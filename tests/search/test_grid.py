"""GridSearchCV gives what scikit-learn's search gives around the same estimator."""

import pickle
import warnings

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
import sklearn
from sklearn import model_selection as ms
from sklearn.base import clone
from sklearn.datasets import load_iris, make_classification, make_friedman1
from sklearn.decomposition import PCA
from sklearn.exceptions import ConvergenceWarning, FitFailedWarning, NotFittedError
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import accuracy_score, f1_score, make_scorer
from sklearn.metrics.pairwise import laplacian_kernel, rbf_kernel
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import MinMaxScaler, OneHotEncoder, StandardScaler, TargetEncoder
from sklearn.utils.estimator_checks import parametrize_with_checks

import svmcache
from svmcache import SVC, SVR, GridSearchCV, NuSVC, NuSVR, OneClassSVM

try:
    from sklearn.callback import FitCallback
except ImportError:  # before scikit-learn 1.9
    FitCallback = object

X, y = make_classification(200, 6, n_informative=4, n_classes=3, weights=[0.5, 0.3], random_state=0)
XR, yr = make_friedman1(200, 5, noise=1, random_state=0)
WEIGHTS = np.random.RandomState(0).choice([0, 0.5, 1, 3], 200)
CS = {"C": [10, 0.1, 1]}
PIPED = {"svc__C": [10, 0.1, 1]}


def same(estimator, grid, X=X, y=y, fit=None, atol=1e-4, **options):
    """Fit both searches, at a tolerance under which their results must agree."""
    estimator = clone(estimator)
    estimator.set_params(**{n: 1e-7 for n in estimator.get_params() if n.endswith("tol")})
    options.setdefault("cv", 3)
    ours, plain = (
        search(estimator, grid, **options).fit(X, y, **(fit or {}))
        for search in (GridSearchCV, ms.GridSearchCV)
    )
    assert list(ours.cv_results_) == list(plain.cv_results_)
    for name, expected in plain.cv_results_.items():
        found = ours.cv_results_[name]
        if name.endswith("_time"):
            assert found.shape == expected.shape and (found >= 0).all()
        elif name.startswith("param"):
            assert repr(found) == repr(expected)
        else:
            np.testing.assert_allclose(found, expected, atol=atol, err_msg=name)
    public = {name for name in vars(plain) if not name.startswith("_")}
    assert {name for name in vars(ours) if not name.startswith("_")} == public | {"fit_report_"}
    for name in public & {"best_index_", "best_params_", "n_splits_", "multimetric_"}:
        assert getattr(ours, name) == getattr(plain, name)
    return ours, plain


@pytest.mark.parametrize(
    ("estimator", "grid"),
    [
        (SVC(), CS | {"gamma": ["scale", "auto", 0.5]}),
        (SVC(), [CS | {"kernel": ["linear"]}, {"kernel": ["poly"], "degree": [2, 3]}, {}]),
        (SVC(), CS | {"class_weight": [None, "balanced", {0: 3}]}),
        (SVC(kernel="sigmoid"), CS),
        (SVC(break_ties=True), {"C": np.array([1.0, 1.0, np.inf, 1e6])}),
        (SVC(kernel=laplacian_kernel), CS),
        (NuSVC(), {"nu": [0.3, 0.5, 0.4]}),
        (SVR(), CS | {"epsilon": [0.1, 2]}),
        (NuSVR(), CS | {"nu": [0.2, 1.0]}),
    ],
)
@pytest.mark.parametrize("fit", [{}, {"sample_weight": WEIGHTS}])
def test_results_match_the_plain_search(estimator, grid, fit):
    data = (X, y) if sklearn.base.is_classifier(estimator) else (XR, yr)
    ours, plain = same(estimator, grid, *data, fit, return_train_score=True)
    np.testing.assert_array_equal(ours.best_estimator_.dual_coef_, plain.best_estimator_.dual_coef_)
    assert ours.score(*data) == plain.score(*data)


def test_one_class_without_labels():
    def mean_decision(model, X):
        return model.decision_function(X).mean()

    same(OneClassSVM(), {"nu": [0.1, 0.5, 0.3]}, y=None, scoring=mean_decision)


@pytest.mark.parametrize(
    "convert", [sp.csr_array, sp.coo_matrix, np.float32, np.asfortranarray, np.ndarray.tolist]
)
def test_kinds_of_rows(convert):
    same(SVC(), CS, convert(X))


@pytest.mark.parametrize(
    "labels",
    [
        np.array(list("abc"))[y],
        pd.Series(list("abc"), dtype="category")[y],
        y.tolist(),
        y * 2.0,
        y > 0,
    ],
)
def test_data_frames_and_kinds_of_labels(labels):
    frame = pd.DataFrame(X, columns=list("uvwxyz"), index=np.arange(200)[::-1])
    with warnings.catch_warnings(action="error"):
        ours, _ = same(SVC(), CS, frame, labels)
    assert list(ours.feature_names_in_) == list("uvwxyz")


def test_precomputed_kernel():
    same(SVC(kernel="precomputed"), CS, rbf_kernel(X), return_train_score=True)
    same(make_pipeline(SVC(kernel="precomputed")), PIPED, rbf_kernel(X))
    same(SVC(), CS | {"kernel": ["rbf", "precomputed"]}, rbf_kernel(X))


@pytest.mark.parametrize(
    "cv",
    [
        ms.ShuffleSplit(2, train_size=0.3, random_state=0),
        ms.TimeSeriesSplit(2),
        [(np.random.RandomState(0).randint(150, size=150), np.arange(150, 200))] * 2,
        [(np.arange(200) % 2 == side, np.arange(200) % 2 != side) for side in (0, 1)],
        [(np.flatnonzero(y != absent), np.arange(200)) for absent in range(3)],
    ],
)
def test_splitters(cv):
    same(SVC(), CS, cv=cv)


def test_groups():
    same(SVC(), CS, fit={"groups": np.arange(200) % 7}, cv=ms.GroupKFold(3))


def inspecting(model, X, y):
    svm = model[-1] if isinstance(model, Pipeline) else model
    return {"hits": model.score(X, y), "mean": X.mean(), "last": svm.support_.max()}


@pytest.mark.parametrize(
    "options",
    [
        {"scoring": "accuracy"},
        {"scoring": make_scorer(accuracy_score, normalize=False)},
        {"scoring": make_scorer(accuracy_score, greater_is_better=False)},
        {"scoring": make_scorer(f1_score, average="macro")},
        {"scoring": "neg_log_loss", "atol": 0.02},
        {"scoring": ["accuracy", "top_k_accuracy"], "refit": "accuracy"},
        {"scoring": {"a": "f1_macro"}, "refit": False},
        {"scoring": inspecting, "refit": "hits"},
        {"refit": lambda results: 1},
        {"refit": False},
    ],
)
def test_scoring_and_refit(options):
    svm = SVC(probability=True, random_state=np.random.RandomState(0))
    same(svm, CS, **options)
    same(make_pipeline(StandardScaler(), svm), {"svc__C": [1, 0.1]}, cv=2, **options)


@pytest.mark.parametrize("scoring", [None, inspecting])
def test_a_step_that_writes_to_its_input(scoring):
    pipeline = make_pipeline(StandardScaler(copy=False), SVC())
    same(pipeline, PIPED, X + 1, scoring=scoring, refit=False)


def test_pipeline_steps_and_their_parameters():
    pipeline = Pipeline([("scale", StandardScaler()), ("pca", PCA()), ("svc", SVC())])
    grid = PIPED | {"scale": ["passthrough", MinMaxScaler()], "pca__n_components": [4]}
    same(pipeline, grid)
    same(pipeline, PIPED, fit={"svc__sample_weight": WEIGHTS, "scale__sample_weight": WEIGHTS})
    same(pipeline, PIPED | {"svc": [SVC(tol=1e-7), LogisticRegression()]})


def test_training_scores_use_transform_and_not_fit_transform():
    encoder = TargetEncoder(cv=ms.KFold(3))
    same(make_pipeline(encoder, SVC()), PIPED, X.round(), y > 0, return_train_score=True)


def test_texts():
    texts = [" ".join(f"w{int(value)}x{at}" for at, value in enumerate(row + 9)) for row in X]
    same(make_pipeline(CountVectorizer(), SVC()), PIPED, texts)


def test_metadata_routing():
    with sklearn.config_context(enable_metadata_routing=True):
        svm = SVC().set_fit_request(sample_weight="w").set_score_request(sample_weight=False)
        same(svm, CS, fit={"w": WEIGHTS})
        scaler = StandardScaler().set_fit_request(sample_weight="w")
        scorer = make_scorer(accuracy_score).set_score_request(sample_weight="w")
        same(make_pipeline(scaler, svm), PIPED, fit={"w": WEIGHTS}, scoring=scorer)


class Contrary(SVC):
    def fit(self, X, y):
        return super().fit(X, 2 - y)


def test_a_subclass_is_fitted_by_its_own_fit():
    assert same(Contrary(), CS)[0].best_score_ < 0.5


@pytest.mark.filterwarnings("ignore:One or more of the")
@pytest.mark.parametrize("error_score", [np.nan, -1])
@pytest.mark.parametrize(
    ("estimator", "grid"),
    [
        (SVC(), {"C": [1, -1, "x", 2]}),
        (NuSVC(), {"nu": [0.99, 0.3, 0.9, 0.4]}),
        (SVC(kernel="poly"), CS | {"gamma": [0.1, 1e200]}),
        (make_pipeline(PCA(), SVC()), PIPED | {"pca__n_components": [99, 2]}),
    ],
)
def test_failed_fits(estimator, grid, error_score):
    options = {"scoring": ["accuracy", "f1_macro"], "refit": "accuracy", "return_train_score": True}
    with pytest.warns(FitFailedWarning) as caught:
        same(estimator, grid, error_score=error_score, **options)
    ours, plain = (str(w.message) for w in caught if w.category is FitFailedWarning)
    assert ours.splitlines()[1] == plain.splitlines()[1]
    with pytest.raises(ValueError):
        GridSearchCV(estimator, grid, error_score="raise").fit(X, y)


def test_rows_that_a_step_cannot_transform_fail_in_scoring():
    rows = np.c_[y, np.arange(200) == 0]
    with pytest.warns(UserWarning, match="Scoring failed"):
        same(make_pipeline(OneHotEncoder(), SVC()), PIPED, rows, error_score=0)


def test_an_early_stop_warns_and_matches_the_plain_search():
    with pytest.warns(ConvergenceWarning):
        ours, _ = same(SVC(max_iter=10), CS, atol=0)
    assert ours.fit_report_.warm_starts == 0


@pytest.mark.parametrize(
    ("options", "rows", "message"),
    [
        ({}, np.where(X > 2, np.nan, X), "All the 15 fits failed"),
        ({}, X[:-1], "inconsistent numbers"),
        ({"param_grid": {"c": [1]}}, X, "Invalid parameter 'c'"),
        ({"param_grid": {"C": []}}, X, "non-empty"),
        ({"param_grid": []}, X, "No fits"),
        ({"cv": []}, X, "No fits"),
        ({"scoring": "best"}, X, "scoring"),
        ({"scoring": ["accuracy"]}, X, "refit must be set"),
        ({"n_jobs": 0}, X, "n_jobs"),
        ({"estimator": SVC(kernel="precomputed")}, X, "square"),
    ],
)
def test_bad_input_is_refused_and_keeps_the_last_results(options, rows, message):
    search = GridSearchCV(SVC(), CS).fit(X, y)
    results = search.cv_results_
    with pytest.raises(ValueError, match=message):
        search.set_params(**options).fit(rows, y)
    assert search.cv_results_ is results


def test_fitting_again_leaves_nothing_stale_and_the_estimator_untouched():
    svm = SVC()
    search = GridSearchCV(svm, CS)
    with pytest.raises(NotFittedError):
        search.predict(X)
    search.fit(X, y).set_params(refit=False).fit(X, y)
    assert not hasattr(search, "best_estimator_")
    assert vars(svm) == vars(SVC())


def test_pickle_and_save(tmp_path):
    grid = [CS, {"kernel": ["linear"]}]
    search = GridSearchCV(SVC(), grid, cv=ms.KFold(3), scoring=["f1_macro"], refit="f1_macro")
    svmcache.save(search.fit(X, y), tmp_path / "search")
    assert GridSearchCV.__module__ == "svmcache.search"
    for restored in (pickle.loads(pickle.dumps(search)), svmcache.load(tmp_path / "search")):
        assert restored.score(X, y) == search.score(X, y)
        assert restored.fit_report_ == search.fit_report_
        pd.testing.assert_frame_equal(*(pd.DataFrame(s.cv_results_) for s in (restored, search)))


def test_nested_cross_validation():
    iris = load_iris(return_X_y=True)
    ours, plain = (
        ms.cross_val_score(search(SVC(), CS), *iris, cv=3)
        for search in (GridSearchCV, ms.GridSearchCV)
    )
    np.testing.assert_array_equal(ours, plain)


class Listener(FitCallback):
    def __init__(self):
        self.tasks = []

    def setup(self, estimator, context): ...

    def teardown(self, estimator, context): ...

    def on_fit_task_begin(self, estimator, context): ...

    def on_fit_task_end(self, estimator, context):
        self.tasks.append(context.task_name)


def test_callbacks_hear_of_every_fit():
    listener = Listener()
    GridSearchCV(SVC(), CS, cv=2).set_callbacks(listener).fit(X, y)
    assert listener.tasks.count("candidate-split-evaluation") == 6


@pytest.mark.filterwarnings("ignore")
@parametrize_with_checks(
    [GridSearchCV(SVC(), {"C": [0.1, 1]}, cv=2, error_score="raise")],
    expected_failed_checks=lambda _: {
        "check_classifiers_one_label_sample_weights": "it takes **params to mean no sample_weight"
    },
)
def test_scikit_learn_conventions(estimator, check):
    check(estimator)
