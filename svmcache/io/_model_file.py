"""The text of a LIBSVM model: a header of named lines, then a line for each support vector.

No count in a header is allocated. Each is compared with what the file holds.
"""

import warnings
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp
from numpy.typing import NDArray

from svmcache._files import PathName
from svmcache.io.text import MAX_INDEX, Text, open_output, quoted, write_rows

TYPES = ("c_svc", "nu_svc", "one_class", "epsilon_svr", "nu_svr")
KERNEL_PARAMETERS = {
    "linear": (),
    "polynomial": ("degree", "gamma", "coef0"),
    "rbf": ("gamma",),
    "sigmoid": ("gamma", "coef0"),
    "precomputed": (),
}
LARGEST_INTEGER = 2**31 - 1
_HUGE_RHO = 1e290  # decides as infinity does, and leaves the decision values finite

# In the order in which LIBSVM needs them.
_WORDS = (
    *("svm_type", "kernel_type", "degree", "gamma", "coef0", "nr_class", "total_sv", "rho"),
    *("label", "probA", "probB", "prob_density_marks", "nr_sv"),
)
_LEAST_INTEGER = {"degree": 0, "nr_class": 1, "total_sv": 0, "nr_sv": 0, "label": -(2**31)}


class ModelFile(NamedTuple):
    svm_type: str
    kernel_type: str
    header: dict[str, Any]  # the numbers of each other line
    coefficients: NDArray[np.float64]  # support vectors x (classes - 1)
    vectors: sp.csr_array  # an index is a column


class _Header:
    def __init__(self, text: Text) -> None:
        self._text = text
        self.lines: dict[str, tuple[int, list[bytes]]] = {}
        self.numbers: dict[str, Any] = {}
        while (words := text.words()) != [b"SV"]:
            if not words:
                raise text.error("the file ends before the line 'SV': it is cut short, or no model")
            name = words[0].decode(errors="replace")
            if name not in _WORDS:
                raise text.error(f"{quoted(words[0])} is not a header word of a LIBSVM model")
            if name in self.lines:
                raise text.error(f"a second {name} line")
            self.lines[name] = text.line, words[1:]

    def error(self, name: str, cause: str) -> ValueError:
        return self._text.error(f"{name} {cause}", self.lines[name][0])

    def _words(self, name: str, count: int) -> list[bytes]:
        if name not in self.lines:
            raise self._text.error(f"the header ends without a {name} line")
        words = self.lines[name][1]
        if len(words) != count:
            raise self.error(name, f"has {len(words)} values, and needs {count}")
        return words

    def choice(self, name: str, choices: Any) -> str:
        (word,) = self._words(name, 1)
        if word.decode(errors="replace") not in choices:
            raise self.error(name, f"is {quoted(word)}, not one of {', '.join(choices)}")
        return word.decode()

    def take(self, name: str, count: int = 1, *, finite: bool = True) -> NDArray[Any]:
        values = self._text.numbers(self._words(name, count), self.lines[name][0], finite=finite)
        if (least := _LEAST_INTEGER.get(name)) is not None:
            if (values != values.round().clip(least, LARGEST_INTEGER)).any():
                raise self.error(name, f"takes whole numbers from {least} to {LARGEST_INTEGER}")
            values = values.astype(np.int64)
        self.numbers[name] = values
        return values

    def take_rho(self, count: int) -> None:
        """LIBSVM writes an infinite rho for a class of weight zero, and for one-class nu = 1."""
        rho = self.take("rho", count, finite=False)
        if np.isnan(rho).any():
            raise self._text.error("expected a number, found 'nan'", self.lines["rho"][0])
        self.numbers["rho"] = np.nan_to_num(rho, posinf=_HUGE_RHO, neginf=-_HUGE_RHO)

    def take_probabilities(self, names: tuple[str, ...], count: int) -> None:
        """LIBSVM writes NaN where it failed to fit them. Such a model still predicts."""
        if self.lines.keys().isdisjoint(names):
            return
        if not np.isfinite([self.take(name, count, finite=False) for name in names]).all():
            for name in names:
                del self.numbers[name]


def read_model_file(path: PathName, zero_based: bool) -> ModelFile:
    text = Text(path)
    header = _Header(text)
    svm_type = header.choice("svm_type", TYPES)
    kernel_type = header.choice("kernel_type", KERNEL_PARAMETERS)
    for name in KERNEL_PARAMETERS[kernel_type]:
        if header.take(name)[0] < 0 and name == "gamma":
            raise header.error(name, "is negative")
    n_classes, total = int(header.take("nr_class")[0]), int(header.take("total_sv")[0])
    if svm_type.endswith("svc"):
        _take_classes(header, n_classes, total)
    elif n_classes != 2:
        raise header.error("nr_class", f"must be 2 for {svm_type}")
    elif svm_type == "one_class":
        header.take_rho(1)
        header.take_probabilities(("prob_density_marks",), 10)
        if (np.diff(header.numbers.get("prob_density_marks", ())) < 0).any():
            raise header.error("prob_density_marks", "must not fall")
    else:
        header.take("rho")
        header.take_probabilities(("probA",), 1)

    coefficients, vectors, lines = text.rows(n_classes - 1, "a finite number as a coefficient")
    if len(lines) > total:
        raise text.error(f"a support vector beyond the {total} of total_sv", lines[total])
    if len(lines) < total:
        cause = f"the file ends after {len(lines)} of {total} support vectors: it is cut short"
        raise text.error(cause, lines[-1] if len(lines) else None)
    if kernel_type == "precomputed":
        serials = vectors[:, :1].toarray().ravel()
        wrong = (serials != serials.round().clip(1, MAX_INDEX)) | (np.diff(vectors.indptr) != 1)
        if wrong.any():
            raise text.error("expected 0:serial_number and no more", lines[wrong.argmax()])
    elif not zero_based and (vectors.indices == 0).any():
        row = vectors.indptr.searchsorted((vectors.indices == 0).argmax(), "right") - 1
        raise text.error(
            "index 0. If the data's indices start at 0, pass zero_based=True", lines[row]
        )
    if total and _may_be_cut(text, vectors):
        cause = "the last line has no newline. If the file was cut short there, the model is wrong"
        warnings.warn(str(text.error(cause, lines[-1])), stacklevel=3)
    return ModelFile(svm_type, kernel_type, header.numbers, coefficients, vectors)


def _take_classes(header: _Header, n_classes: int, total: int) -> None:
    n_pairs = n_classes * (n_classes - 1) // 2
    header.take_rho(n_pairs)
    if len(np.unique(header.take("label", n_classes))) < n_classes:
        raise header.error("label", "names a class twice")
    if header.take("nr_sv", n_classes).sum() != total:
        raise header.error("nr_sv", f"does not add up to the {total} of total_sv")
    if n_classes == 1 and total:
        raise header.error("total_sv", "must be 0 for a single class")
    header.take_probabilities(("probA", "probB"), n_pairs)


def _may_be_cut(text: Text, vectors: sp.csr_array) -> bool:
    """A last line without a newline counts as whole only if it goes past the largest index."""
    last_line = text.content[max(text.content.rfind(b"\n"), text.content.rfind(b"\r")) + 1 :]
    if b"#" in last_line or not last_line.strip():
        return False
    return not (last_line[-1:].isspace() and vectors.shape[1] - 1 in vectors[-1:].indices)


def write_model_file(model: ModelFile, path: PathName) -> None:
    """Adding zero turns -0 into 0."""
    lines = [f"svm_type {model.svm_type}", f"kernel_type {model.kernel_type}"]
    for name in _WORDS:
        if name in model.header:
            values = np.ravel(model.header[name]).tolist()
            lines.append(name + "".join(f" {value + 0:.17g}" for value in values))
    with open_output(path) as file:
        file.write("\n".join([*lines, "SV\n"]).encode())
        write_rows(file, model.coefficients + 0, model.vectors)
