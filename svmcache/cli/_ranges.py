"""svm-scale's range files.

y                  these three lines only if the labels are scaled
lower upper
least greatest
x
lower upper
index least greatest     for each feature that varies
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from svmcache.io.text import MAX_INDEX, Text, open_output


class Scaling(NamedTuple):
    """Takes `least` to `lower` and `greatest` to `upper`, for the labels or for each feature."""

    lower: float
    upper: float
    least: Any
    greatest: Any

    def apply(self, values: Any, which: Any = ()) -> NDArray[np.float64]:
        """The ends are exact, and the rest is rounded as svm-scale rounds it."""
        least, greatest = np.asarray(self.least)[which], np.asarray(self.greatest)[which]
        with np.errstate(all="ignore"):
            scaled = self.lower + (self.upper - self.lower) * (values - least) / (greatest - least)
        scaled[values == greatest] = self.upper
        scaled[values == least] = self.lower
        return scaled


class Ranges(NamedTuple):
    indices: NDArray[np.int32]  # rising
    features: Scaling
    labels: Scaling | None


def _pair(text: Text, names: str, equal: bool = False) -> list[float]:
    words = text.words()
    if len(words) != 2:
        raise text.error(f"expected two numbers, {names}")
    first, second = text.numbers(words).tolist()
    if first > second or (first == second and not equal):
        raise text.error(f"{names} are out of order")
    return [first, second]


def read_ranges(path: str) -> Ranges:
    text, labels = Text(path), None
    words = text.words()
    if words == [b"y"]:
        limits = _pair(text, "the labels' lower and upper limits")
        labels = Scaling(*limits, *_pair(text, "the least and the greatest label", equal=True))
        words = text.words()
    if words != [b"x"]:
        raise text.error("expected the line 'x' of a range file")
    lower, upper = _pair(text, "the features' lower and upper limits")
    table, pairs, lines = text.rows(3, "an index, its least value and its greatest")
    order = table[:, 0].argsort(kind="stable")
    indices, least, greatest = table[order].T
    faults = {
        "expected three numbers and no more": np.diff(pairs.indptr)[order] > 0,
        f"an index is a whole number up to {MAX_INDEX}": indices
        != indices.round().clip(0, MAX_INDEX),
        "the least value is above the greatest": least > greatest,
        "this index has a range already": indices == np.concatenate([[-1], indices[:-1]]),
    }
    for cause, wrong in faults.items():
        if wrong.any():
            raise text.error(cause, lines[order][wrong].min())
    varies = least < greatest
    features = Scaling(lower, upper, least[varies], greatest[varies])
    return Ranges(indices[varies].astype(np.int32), features, labels)


def write_ranges(ranges: Ranges, path: str) -> None:
    lower, upper, least, greatest = ranges.features
    with open_output(path) as file:
        if ranges.labels:
            file.write(b"y\n%.17g %.17g\n%.17g %.17g\n" % ranges.labels)
        file.write(b"x\n%.17g %.17g\n" % (lower, upper))
        rows = zip(ranges.indices.tolist(), least.tolist(), greatest.tolist(), strict=True)
        file.write(b"".join(b"%d %.17g %.17g\n" % row for row in rows))
