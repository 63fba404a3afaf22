"""Race LinearSVC and LinearSVR against scikit-learn, multi-core LIBLINEAR, Cyanure and ReHLine.

Every library runs with its defaults in a process of its own. A peer's time counts where its
objective is within 0.1% of the best, and scikit-learn's always counts. Converting the data to a
peer's format is not timed. A peer is stopped once it is slower than one that counts, or at --limit;
a ratio that rests on a stopped peer is a lower bound, and is marked ">".
"""

import argparse
import json
import os
import statistics
import sys
import tempfile
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import joblib
import numpy as np
import scipy.sparse as sp
import sklearn.svm
from harness import RESULTS, figure, in_own_process, machine, markdown, median_seconds, seconds_of
from linear_workloads import WORKLOADS, LinearWorkload, objective
from sklearn.datasets import make_classification

import svmcache

# A call that fits, and one that then gives the weights and the intercepts.
Entrant = tuple[Callable[[], object], Callable[[], tuple[Any, Any]]]
Result = dict[str, Any]


def _estimator(library: Any, workload: LinearWorkload, X: Any, y: Any) -> Entrant:
    model = getattr(library, workload.estimator)(**workload.params)
    return lambda: model.fit(X, y), lambda: (model.coef_, model.intercept_)


def _form(workload: LinearWorkload) -> str:
    default = "epsilon_insensitive" if workload.estimator == "LinearSVR" else "squared_hinge"
    return next(iter(workload.params.values()), default)


def _with_ones(X: Any) -> Any:
    """A column for the intercept, so that it is penalised."""
    ones = np.ones((X.shape[0], 1))
    return sp.hstack([X, ones], "csr") if sp.issparse(X) else np.hstack([X, ones])


def _split(weights: Any) -> tuple[Any, Any]:
    return weights[:, :-1], weights[:, -1]


def _liblinear(dual: bool, workload: LinearWorkload, X: Any, y: Any) -> Entrant:
    from liblinear import liblinearutil

    solvers = {"squared_hinge": (2, 1), "squared_epsilon_insensitive": (11, 12), "l1": (5, None)}
    solvers |= {"hinge": (None, 3), "crammer_singer": (None, 4), "epsilon_insensitive": (None, 13)}
    if (solver := solvers[_form(workload)][dual]) is None:
        raise NotImplementedError
    threads = "" if solver in (4, 12, 13) else f"-m {joblib.cpu_count()}"
    problem, models = liblinearutil.problem(y.astype(float), sp.csr_matrix(X)), []
    options = liblinearutil.parameter(f"-s {solver} -B 1 -p 0 -q {threads}")
    problem.set_bias(1)

    def weights() -> tuple[Any, Any]:
        model, regression = models[-1], solver > 10
        labels = [0] if regression else model.get_labels()
        order = np.argsort(labels)[-1 if len(labels) == 2 else 0 :]
        found = [model.get_decfun(int(at)) for at in order]
        return np.array([each[0] for each in found]), np.array([each[1] for each in found])

    return lambda: models.append(liblinearutil.train(problem, options)), weights


def _cyanure(workload: LinearWorkload, X: Any, y: Any) -> Entrant:
    from cyanure.estimators import Classifier, Regression

    form, rows = _form(workload), _with_ones(X)
    options = {"lambda_1": 0.5 / len(y), "fit_intercept": False, "verbose": False}
    if form == "squared_epsilon_insensitive":
        model = Regression(**options)
    elif form in ("squared_hinge", "l1"):
        model = Classifier("sqhinge", "l1" if form == "l1" else "l2", **options)
        y = np.unique(y, return_inverse=True)[1]
    else:
        raise NotImplementedError
    return lambda: model.fit(rows, y), lambda: _split(model.coef_.reshape(rows.shape[1], -1).T)


def _rehline(workload: LinearWorkload, X: Any, y: Any) -> Entrant:
    from rehline import plqERM_Ridge

    losses = {"hinge": "svm", "squared_hinge": "squared SVM", "epsilon_insensitive": "MAE"}
    loss = (losses | {"squared_epsilon_insensitive": "MSE"}).get(_form(workload))
    if loss is None or np.prod(X.shape) > 1e8:  # it takes only dense rows
        raise NotImplementedError
    rows, targets = _with_ones(X.toarray() if sp.issparse(X) else X), [y]
    if workload.estimator == "LinearSVC":
        classes = np.unique(y)
        targets = [np.where(y == own, 1.0, -1.0) for own in classes[int(len(classes) == 2) :]]
    models = [plqERM_Ridge({"name": loss}, C=1.0) for _ in targets]
    return (
        lambda: [model.fit(rows, each) for model, each in zip(models, targets, strict=True)],
        lambda: _split(np.array([model.coef_ for model in models])),
    )


ENTRANTS = {
    "svmcache": partial(_estimator, svmcache),
    "LIBLINEAR primal": partial(_liblinear, False),
    "LIBLINEAR dual": partial(_liblinear, True),
    "scikit-learn": partial(_estimator, sklearn.svm),
    "Cyanure": _cyanure,
    "ReHLine": _rehline,
}


def _steps(entrant: str, name: str, data: Path) -> Iterator[Any]:
    warnings.simplefilter("ignore")
    X, y = joblib.load(data)
    fit, weights = ENTRANTS[entrant](WORKLOADS[name], X, y)
    yield
    first = seconds_of(fit)
    yield
    seconds = median_seconds(fit, 0.3, first)
    yield {"seconds": seconds, "objective": objective(WORKLOADS[name], X, y, *weights())}


def _enter(entrant: str, name: str, data: Path, limit: float) -> Result:
    with in_own_process(_steps, entrant, name, data) as receive:
        try:
            receive()
            receive(limit)
            return receive()
        except TimeoutError:
            return {"seconds": limit, "stopped": True}
        except ChildProcessError as error:
            return {"error": str(error)}


def _counting(results: dict[str, Result]) -> dict[str, Result]:
    """The peers that count, and those that were stopped and so might have."""
    best = min(each.get("objective", np.inf) for each in results.values())
    return {
        entrant: each
        for entrant, each in results.items()
        if entrant != "svmcache"
        and "seconds" in each
        and (entrant == "scikit-learn" or each.get("objective", best) <= 1.001 * best)
    }


def race(names: list[str], load: Callable[[str], Any], limit: float, reuse: bool) -> None:
    path = RESULTS / "linear.json"
    RESULTS.mkdir(exist_ok=True)
    stored, lines, ratios = json.loads(path.read_text()) if path.exists() else {}, [], []
    for name in names:
        results = stored[name] = stored.get(name, {}) if reuse else {}
        with tempfile.TemporaryDirectory() as folder:
            joblib.dump(load(name), data := Path(folder, "data"))
            results["svmcache"] = _enter("svmcache", name, data, 10 * limit)
            for entrant in [each for each in ENTRANTS if each not in results]:
                to_beat = [1.5 * each["seconds"] + 0.1 for each in _counting(results).values()]
                results[entrant] = _enter(entrant, name, data, min([limit, *to_beat]))
        path.write_text(json.dumps(stored, indent=1))
        ours, counting = results["svmcache"], _counting(results)
        peer = min(counting, key=lambda entrant: counting[entrant]["seconds"])
        best = min(each.get("objective", np.inf) for each in results.values())
        assert ours["objective"] <= best * (1 + 1e-4), f"svmcache is short on {name}"
        seconds, stopped = counting[peer]["seconds"], "stopped" in counting[peer]
        ratios.append(seconds / ours["seconds"])
        mark = ">" * stopped
        times = figure(1e3 * ours["seconds"]), "none finished" if stopped else peer
        lines.append([name, *times, mark + figure(1e3 * seconds), mark + figure(ratios[-1])])
        print(*lines[-1], file=sys.stderr)
    print(markdown(["workload", "svmcache, ms", "fastest peer", "its ms", "ratio"], lines))
    summary = statistics.geometric_mean(ratios), statistics.median(ratios), min(ratios)
    print("\nGeometric mean {}, median {}, worst {}.".format(*map(figure, summary)))


def _ratio(ours: Callable[[], object], theirs: Callable[[], object]) -> float:
    return median_seconds(theirs, 0.03) / median_seconds(ours, 0.03)


def beside_scikit_learn(names: list[str], load: Callable[[str], Any]) -> None:
    """Fits on 200 rows, and predictions of 1 row to all of them."""
    warnings.simplefilter("ignore")
    lines = []
    for name in names:
        workload, (X, y) = WORKLOADS[name], load(name)
        models = [
            getattr(each, workload.estimator)(**workload.params) for each in (svmcache, sklearn.svm)
        ]
        ratios = [_ratio(*(partial(model.fit, X[:200], y[:200]) for model in models))]
        for rows in (X[:1], X[:1000], X):
            ratios.append(_ratio(*(partial(model.predict, rows) for model in models)))
        lines.append([name, *map(figure, ratios)])
    print(markdown(["times as fast", "fit 200 rows", "predict 1", "1,000", "all"], lines))


def growth() -> None:
    """Ten times the rows, and the prediction of a million."""
    X, y = make_classification(1_000_000, 20, n_informative=10, random_state=0)
    for params in ({}, {"loss": "hinge"}, {"penalty": "l1"}):
        model = svmcache.LinearSVC(**params)
        times = [
            median_seconds(partial(model.fit, X[:n], y[:n]), 0.3) for n in (10**4, 10**5, 10**6)
        ]
        print(
            params, "ms on 10,000, 100,000 and 1,000,000 rows:", *(figure(1e3 * t) for t in times)
        )
    ratio = _ratio(partial(model.predict, X), partial(svmcache.to_sklearn(model).predict, X))
    print(f"predict on a million rows is {figure(ratio)} times as fast as scikit-learn's")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", choices=["race", "small", "growth"])
    parser.add_argument("workloads", nargs="*", help=f"any of {', '.join(WORKLOADS)}")
    parser.add_argument("--data", type=Path, default=os.environ.get("SVMCACHE_DATA", "."))
    parser.add_argument("--limit", type=float, default=120, help="seconds for a peer's fit")
    parser.add_argument("--reuse", action="store_true", help="keep the peers' stored results")
    parser.add_argument("--cache", help="a folder in which to keep the prepared data")
    options = parser.parse_intermixed_args()
    names = options.workloads or list(WORKLOADS)
    load = partial(joblib.Memory(options.cache, verbose=0).cache(_load), options.data)
    print(machine("liblinear-multicore", "cyanure", "rehline"), end="\n\n")
    if options.table == "race":
        race(names, load, options.limit, options.reuse)
    elif options.table == "small":
        beside_scikit_learn(names, load)
    else:
        growth()


def _load(folder: Path, name: str) -> Any:
    return WORKLOADS[name].load(folder)


if __name__ == "__main__":
    main()
