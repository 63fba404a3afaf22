"""Class probabilities in LIBSVM's form: Platt's sigmoid for each pair of classes, fitted to
cross-validated decision values, and sharpened by one temperature. The model couples the pairs."""

import random
from functools import partial

import numpy as np

from svmcache._engine import core, temperature
from svmcache._engine.alignment import Alignment, own_pairs
from svmcache._engine.kernels import TrainingSet
from svmcache._engine.model import KernelModel, class_pairs, kernel_values, pair_number, rival_of
from svmcache._engine.reports import Fit, Settings
from svmcache._engine.rows import Floats, Indices, batches, offsets_of, take
from svmcache._engine.training import class_totals, largest_nu, rows_by_class, solve

_FOLDS = 3
# The folds' decision values feed only a sigmoid, which errors of this size do not move.
_FOLD_TOLERANCE = 0.25
# With this many rows in every class, and support vectors in every pair, two folds' values fix a
# sigmoid as well as three do.
_PLENTY = 300
_PROBED_ROWS = 16
_COMPARED_ROWS = 128
# Platt's targets suppose one more mistake in each class. Its rivals share that one, up to this
# many: else the pairs that are never confused stay as uncertain as the confused ones.
_MOST_RIVALS = 4
_CERTAIN = -40.0
# Differences below this share of the decision values' spread are the solver's inexactness.
_NOISE = 1e-3


def _assign_folds(labels: Indices, members: Indices, seed: int) -> Indices:
    """Each row's fold, stratified. A class of one row cannot be held out, so it goes to an extra
    fold that the full model scores."""
    # Seeding one of NumPy's generators outlasts a small fit, and seeding Python's does not.
    draws = np.frombuffer(random.Random(seed).randbytes(4 * len(members)), "<u4")
    own = labels.take(members)
    order = (own.astype(np.int64) << 32 | draws).argsort(kind="stable")
    fold_of = np.full(len(labels), -1)
    fold_of[members.take(order)] = np.arange(len(members)) % _FOLDS
    fold_of[members[np.bincount(own).take(own) == 1]] = _FOLDS
    return fold_of


def _diagonal_excess(data: TrainingSet, members: Indices) -> float:
    """Roughly, by how much a row's kernel value with itself exceeds that with another row."""
    count = min(len(members) // 2 * 2, _PROBED_ROWS)
    rows, signs = members[:: len(members) // count][:count], np.resize([1.0, -1.0], count)
    some = take(data.X, rows)
    K = (
        some[:, rows]
        if data.kernel.name == "precomputed"
        else kernel_values(data.kernel, some, some, 1)
    )
    return signs @ K @ signs / count


def _fold_settings(settings: Settings, fit: Fit, diagonal_excess: float) -> Settings:
    """The tolerance and C under which the folds of a C-SVC stand in for its `fit`."""
    model = fit.model
    lines, columns = model.coefficients.nonzero()
    values = model.coefficients[lines, columns]
    own = np.arange(len(model.counts)).repeat(model.counts)[columns]
    pairs = pair_number(len(model.counts), own, rival_of(own, lines))
    sums = np.bincount(pairs, abs(values), len(fit.problems))
    norms = 2 * (sums + fit.problems["objective"])  # |w|^2
    if not norms.sum() > 0:
        return settings
    # A small C leaves decision values that hardly vary. This is half the gap between the mean
    # values of the two classes' support vectors.
    gap = (norms[sums > 0] / sums[sums > 0]).min(initial=1)
    # Where w is a sum of many like terms it shrinks with the rows, so C makes up for them. That is
    # wrong where the terms cancel, as for a large C, or are unrelated, as for a large gamma.
    alike = min(max(1 - diagonal_excess * (values @ values) / norms.sum(), 0), 1)
    return settings._replace(
        tol=max(settings.tol, _FOLD_TOLERANCE * gap), C=settings.C * (1 + alike**2 / (_FOLDS - 1))
    )


def _held_out_values(
    model: KernelModel,
    affine: Floats | None,
    X: Floats,
    labels: Indices,
    sampled: Indices,
    threads: int,
) -> tuple[Floats, Floats]:
    """Each row's decision values for its own class's pairs, and a `sampled` row's for all.

    `affine` has a scale and a shift for each pair.
    """
    whole = []

    def select(decisions: Floats, rows: slice) -> Floats:
        if affine is not None:
            decisions *= affine[0]
            decisions += affine[1]
        whole.append(decisions[sampled[rows]])
        return np.take_along_axis(decisions, own_pairs(len(model.counts), labels[rows]), axis=1)

    return model.reduce(X, threads, select), np.concatenate(whole)


def calibrate(data: TrainingSet, settings: Settings, fit: Fit, seed: int) -> Floats:
    """The `sigmoids` of the model in `fit`."""
    assert data.labels is not None
    members = data.weights.nonzero()[0]
    fold_of = _assign_folds(data.labels, members, seed)
    fewest = min(np.bincount(data.labels[members]).min(), fit.problems["support_count"].min())
    n_folds = _FOLDS - int(fewest >= _PLENTY)
    folds = [data._replace(weights=data.weights * (fold_of != fold)) for fold in range(n_folds)]
    alignment = Alignment(data, fit.model, settings.threads)
    settings = settings._replace(verbose=False, max_time=settings.max_time / n_folds)
    if settings.formulation == "nu_svc":  # whose solver holds the violation to its margin anyway
        nu = min(settings.nu, *(largest_nu(class_totals(fold)) for fold in folds))
        settings = settings._replace(nu=nu, tol=max(settings.tol, _FOLD_TOLERANCE))
    else:
        settings = _fold_settings(settings, fit, _diagonal_excess(data, members))
    values = np.empty((len(fold_of), len(fit.model.counts) - 1))
    sampled, parts = np.zeros(len(fold_of), bool), []
    if np.count_nonzero(class_totals(data)) > 2:
        held_out, n_pairs = members[fold_of[members] < n_folds], len(fit.problems)
        sampled[temperature.sample_rows(held_out, data.labels, n_pairs)] = True
    for fold in (*range(n_folds), _FOLDS):
        if len(rows := np.flatnonzero(fold_of == fold)):
            own = solve(folds[fold], settings, fit.model) if fold < _FOLDS else fit
            model, affine = fit.model, None
            if own is not fit and own.is_usable:
                model = own.model
                affine = alignment.scales_and_shifts(model, folds[fold].weights)
            score = partial(_held_out_values, model, affine)
            by_row = data.labels[rows], sampled[rows]
            if data.remote:
                pieces = data.X.map(score, rows, *by_row)
            else:
                pieces = [(slice(None), score(take(data.X, rows), *by_row, settings.threads))]
            for places, (selected, whole) in pieces:
                values[rows[places]] = selected
                parts.append((rows[places][sampled[rows[places]]], whole))
    scored = data._replace(weights=data.weights * ((fold_of < n_folds) | (fold_of == _FOLDS)))
    noise = _NOISE * np.minimum(alignment.spreads, 1)
    sigmoids = _fit_sigmoids(scored, values, noise, settings.threads)
    if sampled.any():
        rows, decisions = map(np.concatenate, zip(*parts, strict=True))
        parts.clear()
        sigmoids *= _sharpening(data, fit.model, sigmoids, rows, decisions, settings.threads)
    return sigmoids


def _sharpening(
    data: TrainingSet,
    model: KernelModel,
    sigmoids: Floats,
    rows: Indices,
    decisions: Floats,
    threads: int,
) -> float:
    """The factor that suits the held-out `decisions` of `rows`, less what `model` has already
    gained by its larger values. Coupling only ever blurs, so the factor is at least 1."""
    assert data.labels is not None
    labels, present, (slopes, offsets) = data.labels[rows], class_totals(data) > 0, sigmoids
    logits = np.add(np.multiply(decisions, slopes, out=decisions), offsets, out=decisions)
    factor = temperature.sharpening(logits, labels, present, threads)
    some = slice(None, None, len(rows) // _COMPARED_ROWS + 1)
    full = model.decisions(take(data.X, rows[some]), threads) * slopes + offsets
    return max(factor / temperature.growth(logits[some], full, labels[some], present), 1)


def _fit_sigmoids(data: TrainingSet, values: Floats, noise: Floats, threads: int) -> Floats:
    """`values` has each row's decision against every other class.

    They move by each pair's `noise`, up and down in turn. Else, where most rows lie on one margin,
    a steep sigmoid fits differences that are only the solver's tolerance.
    """
    members, starts = rows_by_class(data)
    all_pairs = class_pairs(len(starts) - 1)
    sigmoids = np.empty(all_pairs.shape)
    rivals = min(max(int(np.count_nonzero(np.diff(starts))) - 1, 1), _MOST_RIVALS)
    for batch in batches(all_pairs.shape[1], 2 * len(members) // (len(starts) - 1), 2**20):
        first, second = all_pairs[:, batch]
        classes = all_pairs[:, batch].T.ravel()
        sizes = np.diff(starts)[classes]
        ends = offsets_of(sizes)
        places = np.arange(ends[-1]) + (starts[classes] - ends[:-1]).repeat(sizes)
        lines = np.array([second - 1, first]).T.repeat(sizes)
        by_pair = values[members[places], lines]
        moves = noise[batch].repeat(np.diff(ends[::2]))
        moves[::2] *= -1
        by_pair += moves
        sigmoids[:, batch] = core.fit_sigmoids(by_pair, ends, 1 / rivals, threads)
        sigmoids[:, batch][:, (sizes.reshape(-1, 2) == 0).any(axis=1)] = [[_CERTAIN], [0.0]]
    return sigmoids
