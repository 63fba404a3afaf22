"""LIBSVM's model files: a header of named lines, then a line for each support vector.

No count in a header is allocated. Each is compared with what the file holds.
"""

import warnings
from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import NDArray

from svmcache._engine.core import FORMULATIONS, KERNELS
from svmcache._engine.kernels import Kernel
from svmcache._engine.model import KernelModel
from svmcache._engine.rows import Csr, Indices, column_range, keep_entries, to_csr, to_dense
from svmcache.io._files import PathName
from svmcache.io.text import MAX_INDEX, Text, open_output, quoted, row_with_index_0, write_rows

# In the order of svm-train's option -t, each with svmcache's name for it.
KERNEL_TYPES = {
    "linear": "linear",
    "polynomial": "poly",
    "rbf": "rbf",
    "sigmoid": "sigmoid",
    "precomputed": "precomputed",
}
LARGEST_INTEGER = 2**31 - 1
_HUGE_RHO = 1e290  # decides as infinity does, and leaves the decision values finite
# A decision of exactly zero goes to the second class, so swapping two classes would turn it. An
# intercept of zero makes that common, on rows far from every support vector; this one does not.
_ALMOST_ZERO = 1e-290

# In the order in which LIBSVM needs them.
_WORDS = (
    "svm_type", "kernel_type", "degree", "gamma", "coef0", "nr_class", "total_sv", "rho",
    "label", "probA", "probB", "prob_density_marks", "nr_sv",
)  # fmt: skip
_LEAST_INTEGER = {"degree": 0, "nr_class": 1, "total_sv": 0, "nr_sv": 0, "label": -(2**31)}


class _Header:
    def __init__(self, text: Text) -> None:
        self._text = text
        self.lines: dict[str, tuple[int, list[bytes]]] = {}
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
        return values

    def intercepts(self, count: int) -> NDArray[Any]:
        """LIBSVM writes an infinite rho for a class of weight zero, and for one-class nu = 1."""
        rho = self.take("rho", count, finite=False)
        if np.isnan(rho).any():
            raise self._text.error("expected a number, found 'nan'", self.lines["rho"][0])
        return -np.nan_to_num(rho, posinf=_HUGE_RHO, neginf=-_HUGE_RHO)

    def probabilities(self, names: tuple[str, ...], count: int) -> Any:
        """None if absent, or NaN as LIBSVM writes where it failed. Such a model still predicts."""
        if self.lines.keys().isdisjoint(names):
            return None
        values = np.array([self.take(name, count, finite=False) for name in names])
        return values if np.isfinite(values).all() else None


def _classifier_fields(header: _Header, n_classes: int, total: int) -> dict[str, Any]:
    n_pairs = n_classes * (n_classes - 1) // 2
    intercepts, classes = header.intercepts(n_pairs), header.take("label", n_classes)
    if len(set(classes.tolist())) < n_classes:
        raise header.error("label", "names a class twice")
    if (counts := header.take("nr_sv", n_classes)).sum() != total:
        raise header.error("nr_sv", f"does not add up to the {total} of total_sv")
    if n_classes == 1 and total:
        raise header.error("total_sv", "must be 0 for a single class")
    sigmoids = header.probabilities(("probA", "probB"), n_pairs)
    if n_classes == 1:  # which wins a constant decision
        intercepts, sigmoids = np.array([-1.0]), None if sigmoids is None else np.zeros((2, 1))
    fields = {"intercepts": intercepts, "classes": classes, "counts": counts.astype(np.int32)}
    return fields | {"sigmoids": sigmoids, "vote_order": np.arange(n_classes)}


def _other_fields(header: _Header, formulation: str, total: int) -> dict[str, Any]:
    fields: dict[str, Any] = {"counts": np.array([total], np.int32)}
    if formulation != "one_class":
        fields["intercepts"], sigma = -header.take("rho"), header.probabilities(("probA",), 1)
        return fields | {"sigma": None if sigma is None else sigma.item()}
    fields["intercepts"] = header.intercepts(1)
    if (marks := header.probabilities(("prob_density_marks",), 10)) is not None:
        if (np.diff(marks) < 0).any():
            raise header.error("prob_density_marks", "must not fall")
        fields["density_marks"] = marks[0].tolist()
    return fields


def read_model(
    path: PathName, n_features: int | None = None, zero_based: bool = False
) -> KernelModel:
    """The classes stay in the file's order."""
    text = Text(path)
    header = _Header(text)
    formulation = header.choice("svm_type", FORMULATIONS)
    name = KERNEL_TYPES[header.choice("kernel_type", KERNEL_TYPES)]
    kernel = Kernel(name, **{word: header.take(word).item() for word in KERNELS[name]})
    if kernel.gamma < 0:
        raise header.error("gamma", "is negative")
    n_classes, total = header.take("nr_class").item(), header.take("total_sv").item()
    if formulation.endswith("svc"):
        fields = _classifier_fields(header, n_classes, total)
    elif n_classes == 2:
        fields = _other_fields(header, formulation, total)
    else:
        raise header.error("nr_class", f"must be 2 for {formulation}")

    coefficients, rows, lines = text.rows(n_classes - 1, "a finite number as a coefficient")
    if len(lines) > total:
        raise text.error(f"a support vector beyond the {total} of total_sv", lines[total])
    if len(lines) < total:
        cause = f"the file ends after {len(lines)} of {total} support vectors: it is cut short"
        raise text.error(cause, lines[-1] if len(lines) else None)
    vectors: Any
    if kernel.has_features:
        first = 0 if zero_based else 1
        if first and (row := row_with_index_0(rows)) is not None:
            raise text.error(
                "index 0. If the data's indices start at 0, pass zero_based=True", lines[row]
            )
        width = max(rows.shape[1] - first, int(n_features or 1))
        support = np.arange(total, dtype=np.int32)
        vectors = column_range(rows, first, first + width)
    else:
        serials = to_dense(column_range(rows, 0, 1)).ravel()
        wrong = (serials != serials.round().clip(1, MAX_INDEX)) | (np.diff(rows.indptr) != 1)
        if wrong.any():
            raise text.error("expected 0:serial_number and no more", lines[wrong.argmax()])
        support, vectors = serials.astype(np.int32) - 1, np.empty((0, 0))
        width = max(int(serials.max(initial=1)), int(n_features or 1))
    if total and _may_be_cut(text, rows):
        cause = "the last line has no newline. If the file was cut short there, the model is wrong"
        warnings.warn(str(text.error(cause, lines[-1])), stacklevel=3)
    fields["coefficients"] = coefficients.T.copy() if n_classes > 1 else np.empty((1, 0))
    return KernelModel(formulation, kernel, width, support, vectors=vectors, **fields)


def _may_be_cut(text: Text, rows: Csr) -> bool:
    """A last line without a newline counts as whole only if it goes past the largest index."""
    last_line = text.content[max(text.content.rfind(b"\n"), text.content.rfind(b"\r")) + 1 :]
    if b"#" in last_line or not last_line.strip():
        return False
    return not (last_line[-1:].isspace() and rows.shape[1] - 1 in rows.indices[rows.indptr[-2] :])


def _integer_labels(classes: NDArray[Any]) -> Indices:
    for label in classes.tolist():
        if not (isinstance(label, Real) and label % 1 == 0 and -(2**31) <= float(label) < 2**31):
            raise ValueError(
                f"LIBSVM's labels are whole numbers up to {LARGEST_INTEGER}, and {label!r} is not. "
                "Fit on encoded labels, or keep these with svmcache.save."
            )
    return classes.astype(np.int64)


def _in_file_order(model: KernelModel) -> KernelModel:
    if model.vote_order is not None:
        return model.reordered(model.vote_order)
    if model.classes is not None and _integer_labels(model.classes).tolist() == [-1, 1]:
        model = replace(model, intercepts=np.array([model.intercepts[0] or -_ALMOST_ZERO]))
        return model.reordered(np.array([1, 0]))
    return model


def _indexed(vectors: Csr, first: int) -> Csr:
    """Columns as indices. An explicit zero in the last column records the width if nothing does."""
    count, end = len(vectors), vectors.shape[1] + first
    rows = keep_entries(vectors, vectors.data != 0, vectors.indices + first, end)
    if not count or rows.indices.max(initial=-1) == end - 1:
        return rows
    indptr = np.append(rows.indptr[:-1], len(rows.data) + 1)
    return Csr(np.append(rows.data, 0), np.append(rows.indices, end - 1), indptr, rows.shape)


def write_model(model: KernelModel, path: PathName, zero_based: bool) -> None:
    """Adding zero turns -0 into 0."""
    kernel_type = {ours: theirs for theirs, ours in KERNEL_TYPES.items()}.get(model.kernel.name)
    if kernel_type is None:
        way = "pickle" if model.kernel.function else "svmcache.save"
        raise ValueError(
            f"A LIBSVM model file cannot hold a {model.kernel.name} kernel. Use {way}."
        )
    if model.classes is None and len(model.intercepts) > 1:
        raise ValueError("A LIBSVM model file cannot hold several targets. Use svmcache.save.")
    model = _in_file_order(model)
    header: dict[str, Any] = {
        "nr_class": 2,
        "total_sv": len(model.support),
        "rho": -model.intercepts,
    }
    header |= model.kernel.parameters | {
        "probA": model.sigma,
        "prob_density_marks": model.density_marks,
    }
    if model.classes is not None:
        n_pairs = len(model.intercepts) if len(model.classes) > 1 else 0
        header |= {"nr_class": len(model.classes), "rho": -model.intercepts[:n_pairs]}
        header |= {"label": _integer_labels(model.classes), "nr_sv": model.counts}
        if model.sigmoids is not None:
            header["probA"], header["probB"] = model.sigmoids[:, :n_pairs]
    lines = [f"svm_type {model.formulation}", f"kernel_type {kernel_type}"]
    for name in _WORDS:
        if header.get(name) is not None:
            lines.append(
                name + "".join(f" {value + 0:.17g}" for value in np.ravel(header[name]).tolist())
            )
    if model.kernel.has_features:
        rows = _indexed(to_csr(model.vectors), 0 if zero_based else 1)
    else:
        rows = to_csr(model.support[:, None] + 1.0)
    with open_output(path) as file:
        file.write("\n".join([*lines, "SV\n"]).encode())
        write_rows(file, model.coefficients.T + 0, rows)
