"""Empty and mis-sized arrays raise ValueError."""

import numpy as np
import pytest
import scipy.sparse as sp

from svmcache.structured import (
    Chain,
    MultiLabel,
    Program,
    ProgramModel,
    StructuredPerceptron,
    StructuredSVM,
)


class Free(ProgramModel):
    def program(self, x):
        return Program(x)


class ShortAnswer(Free):
    def solve(self, coefficients, constraints):
        return np.zeros(len(coefficients) - 1)


@pytest.mark.parametrize("form", [np.asarray, sp.csr_array])
@pytest.mark.parametrize("cls", [StructuredSVM, StructuredPerceptron])
@pytest.mark.parametrize("model", [Chain(), Free(), MultiLabel()])
@pytest.mark.parametrize(("shape", "labels"), [((4, 0), 4), ((0, 2), 0), ((4, 2), 3), ((4, 2), 0)])
def test_fit_refuses(shape, labels, model, cls, form):
    X, y = form(np.ones(shape)), np.arange(labels) % 2
    data = (X, y[:, None]) if isinstance(model, MultiLabel) else ([X], [y])
    with pytest.raises(ValueError):
        cls(model).fit(*data)


def test_a_solver_s_short_answer_is_refused():
    with pytest.raises(ValueError, match="answer"):
        StructuredSVM(ShortAnswer()).fit([np.eye(2)], [[0, 1]])


@pytest.mark.parametrize("cut", [slice(0), slice(1)])
@pytest.mark.parametrize(
    ("model", "name"),
    [(Chain(), name) for name in ("coef_", "intercept_", "transitions_", "start_", "classes_")]
    + [(MultiLabel(), name) for name in ("coef_", "intercept_")]
    + [(Free(), "coef_")],
)
def test_predict_refuses_weights_cut_short(model, name, cut):
    X, y = (np.eye(2), np.eye(2)) if isinstance(model, MultiLabel) else ([np.eye(2)], [[0, 1]])
    fitted = StructuredSVM(model).fit(X, y)
    setattr(fitted, name, getattr(fitted, name)[cut])
    with pytest.raises(ValueError):
        fitted.predict(X)
