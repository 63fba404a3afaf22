"""`svmcache scale`. An absent value is a zero, and is scaled like any other."""

import warnings
from collections.abc import Iterator
from types import SimpleNamespace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from svmcache._engine.rows import (
    Csr,
    batches,
    keep_entries,
    row_of_entries,
    take,
    without_empty_columns,
)
from svmcache.cli._paths import check_output
from svmcache.cli._ranges import Ranges, Scaling, read_ranges, write_ranges
from svmcache.io.text import open_output, read_data, write_rows

_VALUES_AT_ONCE = 2**16


def run(options: SimpleNamespace) -> None:
    for flags, limits in (("-l -u", (options.lower, options.upper)), ("-y", options.targets)):
        if limits and limits[0] >= limits[1]:
            raise ValueError(f"{flags}: the lower limit must be below the upper")
    if options.save and options.restore:
        raise ValueError("-s and -r cannot be used together")
    if options.save:
        check_output(options.save, options.data)
    ranges = read_ranges(options.restore) if options.restore else None
    data = read_data(options.data, test=ranges is not None)
    narrow, used = without_empty_columns(data.X)
    if ranges is None:
        ranges = _measure(narrow, used, options.lower, options.upper)
    elif len(unseen := np.setdiff1d(used, ranges.indices, assume_unique=True)):
        listed = ", ".join(map(str, unseen[:5])) + ", ..." * (len(unseen) > 5)
        warnings.warn(
            f"{data.name} has features that {options.restore} gives no range for, so they are "
            f"left out: index {listed}",
            stacklevel=1,
        )
    if options.targets and not ranges.labels and len(data.y):
        lower, upper = options.targets
        ranges = ranges._replace(labels=Scaling(lower, upper, data.y.min(), data.y.max()))

    labels = ranges.labels.apply(data.y) if ranges.labels else data.y
    if (lost := np.isfinite(data.y) & ~np.isfinite(labels)).any():
        raise data.error(int(lost.argmax()), "the label scales to no finite number")
    leading = labels[:, None] if data.labelled else np.empty((len(labels), 0))
    stored, zeros = _scale_stored(data.name, narrow, used, ranges)
    if options.save:
        write_ranges(ranges, options.save)
    written = 0
    with open_output("-") as output:
        for rows, block in _blocks(stored, zeros, ranges.indices):
            write_rows(output, leading[rows], block, exact=False)
            written += len(block.data)
    if written > len(data.X.data):
        warnings.warn(
            f"the {len(data.X.data)} stored values became {written}. Use -l 0 to keep data sparse",
            stacklevel=1,
        )


def _measure(X: Csr, used: Any, lower: float, upper: float) -> Ranges:
    never_absent = np.bincount(X.indices, minlength=len(used)) == X.shape[0]
    least, greatest = (np.where(never_absent, start, 0) for start in (np.inf, -np.inf))
    np.minimum.at(least, X.indices, X.data)
    np.maximum.at(greatest, X.indices, X.data)
    varies = least < greatest
    features = Scaling(lower, upper, least[varies], greatest[varies])
    return Ranges(used[varies].astype(np.int32), features, None)


def _scale_stored(name: str, X: Csr, used: Any, ranges: Ranges) -> tuple[Csr, NDArray[Any]]:
    """The scaled values, with a column for each feature that has a range, and what zeros become."""
    columns, ranged = ranges.indices.searchsorted(used), np.isin(used, ranges.indices)
    X = keep_entries(X, ranged[X.indices], columns[X.indices], len(ranges.indices))
    values, columns, scaled = X.data, X.indices, np.empty(len(X.data))
    for part in batches(len(values), 1, _VALUES_AT_ONCE):
        scaled[part] = ranges.features.apply(values[part], columns[part])
    zeros = ranges.features.apply(np.zeros(len(ranges.indices)))
    with np.errstate(over="ignore"):
        finite = np.isfinite(zeros) & np.isfinite(ranges.features.greatest - ranges.features.least)
    finite[columns[~np.isfinite(scaled)]] = False
    if not finite.all():
        raise ValueError(f"{name}: scaling index {ranges.indices[finite.argmin()]} overflows")
    return Csr(scaled, columns, X.indptr, X.shape), zeros


def _filled(X: Csr, zeros: NDArray[Any], columns: NDArray[Any]) -> Csr:
    """X with `zeros[column]` wherever it stores nothing in one of these `columns`."""
    n_rows, width = X.shape
    stored = row_of_entries(X) * width + X.indices
    cells = np.append(stored, np.arange(n_rows)[:, None] * width + columns)
    values = np.append(X.data, np.tile(zeros[columns], n_rows))
    cells, first = np.unique(cells, return_index=True)  # so a stored value wins
    return Csr(
        values[first], cells % width, cells.searchsorted(np.arange(n_rows + 1) * width), X.shape
    )


def _blocks(stored: Csr, zeros: Any, indices: Any) -> Iterator[tuple[slice, Csr]]:
    """A few rows at a time, since filling in the zeros can make sparse data very large."""
    n_rows, filled = len(stored), zeros.nonzero()[0]
    width = indices.max(initial=0) + 1
    for rows in batches(n_rows, len(filled) + len(stored.data) // max(n_rows, 1), _VALUES_AT_ONCE):
        block = take(stored, np.arange(rows.start, rows.stop))
        if len(filled) and len(block.data) < len(block) * len(zeros):
            block = _filled(block, zeros, filled)
        yield rows, keep_entries(block, block.data != 0, indices[block.indices], width)
