"""Structured prediction: sequences, label sets and outputs under linear constraints.

A model (`_chain`, `_multilabel`, `_program`) turns examples into a `_task.Task`, on which an
estimator (`_estimators`) runs a schedule (`_training`) of compiled passes (`_core`).
"""

from abc import abstractmethod
from dataclasses import MISSING, dataclass
from numbers import Real
from typing import Any

from numpy.typing import ArrayLike
from scipy.optimize import LinearConstraint

from svmcache._estimators.base import POSITIVE, declared, parameter
from svmcache._estimators.docstrings import documented
from svmcache._sklearn import Interval, StrOptions
from svmcache.structured._chain import BaseChain
from svmcache.structured._estimators import COUNT, PARAMETERS, Learner, StructuredEstimator
from svmcache.structured._multilabel import BaseMultiLabel
from svmcache.structured._program import BaseProgramModel
from svmcache.structured._task import LARGEST_VALUE, StructuredModel, Task
from svmcache.structured._training import DualDescent, run_perceptron

__all__ = [
    "Chain",
    "MultiLabel",
    "Program",
    "ProgramModel",
    "StructuredPerceptron",
    "StructuredSVM",
]


@declared
class Chain(BaseChain):
    """Sequence labelling with first-order transitions, solved by Viterbi.

    An example is a dense or sparse matrix of shape (n_tokens, n_features), or a list with a dict
    of features for each token. Its output is a sequence of n_tokens labels.

    Parameters
    ----------
    forbidden : "auto", None or list of (from, to), default="auto"
        Transitions that training and prediction never take. None in a pair stands for the start or
        the end of the sequence. "auto" forbids what is illegal in BIO, BILOU or BIOES tagging, if
        the labels are such tags and the training set obeys the scheme.

    Notes
    -----
    The fitted estimator gains `classes_`, `coef_` (n_classes, n_features), `intercept_`,
    `transitions_` (from, to), and `start_` and `end_`, which score the first and last label. A
    forbidden transition scores minus infinity. After a fit on dicts, `vocabulary_` maps each
    feature's name to its column.

    Examples
    --------
    >>> from svmcache.structured import Chain, StructuredSVM
    >>> X = [[{"word": word, "title": word.istitle()} for word in text.split()]
    ...      for text in ("in New York", "to Rome")]
    >>> tagger = StructuredSVM(Chain()).fit(X, [["O", "B-LOC", "I-LOC"], ["O", "B-LOC"]])
    >>> tagger.predict([[{"word": "to"}, {"word": "Oslo", "title": True}]])[0].tolist()
    ['O', 'B-LOC']
    """

    forbidden: Any = parameter("auto", StrOptions({"auto"}), None, list, tuple, set, kw_only=False)


@declared
class MultiLabel(BaseMultiLabel):
    """Label sets, with terms for pairs of labels.

    X is a dense or sparse matrix of shape (n_examples, n_features), and y a 0-1 matrix of shape
    (n_examples, n_labels).

    Parameters
    ----------
    pairs : {"auto", "all", "forest", "tree"}, default="auto"
        Which pairs have a term. "all" needs enumeration or an integer program, which is slow
        beyond about 20 labels, and takes at most 100. "tree" is the spanning tree of most mutual
        information in y (Chow and Liu, 1968). "forest" keeps its strong pairs, in trees of up to
        four labels that are trained apart. On both, exact inference costs a step for each label,
        and the limit is 2,000 labels. "auto" is "all" up to 12 labels, and else "forest".

    Notes
    -----
    The fitted estimator gains `coef_` (n_labels, n_features), `intercept_` and the symmetric
    `pairwise_`, which scores two labels being on together. With trees, the rows of `edges_` are
    their (child, parent) pairs, leaves first.

    Examples
    --------
    >>> from svmcache.structured import MultiLabel, StructuredSVM
    >>> X, y = [[1, 0], [0, 1]] * 5, [[1, 1, 0], [0, 0, 1]] * 5
    >>> StructuredSVM(MultiLabel("tree")).fit(X, y).predict([[1, 0]]).tolist()
    [[1, 1, 0]]
    """

    pairs: str = parameter("auto", StrOptions({"auto", "all", "forest", "tree"}), kw_only=False)


@dataclass(frozen=True)
class Program:
    """One example's inference problem: maximise `(features @ w) @ z` over feasible 0-1 vectors z.

    Parameters
    ----------
    features : array or sparse matrix of shape (n_variables, n_features)
        What each variable adds to the feature vector when it is 1.
    constraints : LinearConstraint, list of them, or None
        Examples with equal constraints, row for row, share cached solutions.
    loss : float or array of shape (n_variables,), default=1
        The cost of getting each variable wrong. Give auxiliary variables 0.

    Examples
    --------
    Choose exactly one of three options:

    >>> import numpy as np
    >>> from scipy.optimize import LinearConstraint
    >>> from svmcache.structured import Program
    >>> program = Program(np.eye(3), LinearConstraint(np.ones(3), 1, 1))
    """

    features: Any
    constraints: LinearConstraint | list[LinearConstraint] | None = None
    loss: ArrayLike = 1.0


class ProgramModel(BaseProgramModel):
    """The base of user-defined models. Write `program`; the other methods have defaults.

    Attributes
    ----------
    local_search : bool or None, default=None
        Whether cached answers may be improved by moves that only the constraints vouch for. None
        allows it unless `solve` is overridden, since a solver may enforce more than they state.

    Examples
    --------
    >>> import numpy as np
    >>> from scipy.optimize import LinearConstraint
    >>> from svmcache.structured import Program, ProgramModel, StructuredSVM
    >>> class ChooseOne(ProgramModel):
    ...     def program(self, x):  # a row of features for each option
    ...         return Program(x, LinearConstraint(np.ones(len(x)), 1, 1))
    >>> X, y = np.array([[[1.0], [3.0]], [[2.0], [0.0]]]), [[0, 1], [1, 0]]
    >>> StructuredSVM(ChooseOne()).fit(X, y).score(X, y)
    1.0
    """

    @abstractmethod
    def program(self, x: Any) -> Program:
        """State the 0-1 program of the example x."""


@documented(parameters=PARAMETERS)
@declared
class StructuredSVM(StructuredEstimator):
    """A structured SVM with Hamming loss and squared slack, trained by dual coordinate descent.

    Parameters
    ----------
    model : Chain, MultiLabel or ProgramModel
        What the examples and outputs are, and how inference is done.
    C : float or "auto", default="auto"
        The weight of the squared slacks. A larger C takes longer to fit. "auto" is 1, or less
        for long rows: 1 over their mean squared length, or 4 over it for `MultiLabel`.
    tol : float, default=0.01
        Stop when the duality gap is at most `tol` times the dual value.
    max_iter : int, default=1000
        The most rounds of inference.
    epsilon : float, default=0.0
        The tolerance at which a cached answer is taken as optimal. It applies until such answers
        show no more gap. Training then goes on at 0, and ends on a certified gap.
    $parameters

    Attributes
    ----------
    coef_ : ndarray
        The feature weights. Each model documents their shape and its other attributes.
    scale_ : ndarray of shape (n_features,)
        What `rescale` divided each feature by.
    n_iter_ : int
        Rounds run.
    history_ : Bunch
        Arrays by round: `dual` and `primal`, between which the least objective lies; `gap`, the
        round's estimate of the duality gap; and the `solver_calls` and `seconds` so far.
    fit_report_ : Bunch
        `solver_calls`, `cache_hits`, the `C` in use, `dual`, `gap` (an upper bound), `timed_out`,
        and `converged` or `certified`, which both say that the gap is within `tol`.

    Examples
    --------
    >>> from svmcache.structured import Chain, StructuredSVM
    >>> X, y = [[[1, 0], [0, 1], [0, 1]]] * 4, [["a", "b", "b"]] * 4
    >>> StructuredSVM(Chain()).fit(X, y).score(X, y)
    1.0
    """

    model: StructuredModel = parameter(MISSING, Chain, MultiLabel, ProgramModel, kw_only=False)
    C: float | str = parameter(
        "auto",
        StrOptions({"auto"}),
        Interval(Real, 1 / LARGEST_VALUE, LARGEST_VALUE, closed="both"),
    )
    tol: float = parameter(0.01, POSITIVE)

    def _learner(self, task: Task) -> Learner:
        usual = self.model._usual_c
        C = usual / max(task.mean_square(), usual) if self.C == "auto" else float(self.C)
        return lambda training: DualDescent(training, C, float(self.tol)).run(self.max_iter)

    def _unfinished(self) -> str | None:
        report = self.fit_report_
        if report.converged or report.timed_out:
            return super()._unfinished()
        return (
            f"stopped at max_iter={self.max_iter} with a duality gap of up to {report.gap:.3g} on "
            f"a dual value of {report.dual:.3g}. Lower C or raise max_iter."
        )


@documented(parameters=PARAMETERS)
@declared
class StructuredPerceptron(StructuredEstimator):
    """The averaged structured perceptron.

    Parameters
    ----------
    model : Chain, MultiLabel or ProgramModel
        What the examples and outputs are, and how inference is done.
    max_iter : int, default=20
        The most epochs. Training ends sooner after an exact epoch without a mistake.
    epsilon : float, default=0.0
        The tolerance at which a cached answer is taken as optimal. At 0, an example passes without
        an update only if its gold output is proved optimal. More applies only in epochs whose first
        examples, solved exactly, show that the cache finds most mistakes, and never in the last.
    $parameters

    Attributes
    ----------
    coef_ : ndarray
        The averaged feature weights. Each model documents their shape and its other attributes.
    scale_ : ndarray of shape (n_features,)
        What `rescale` divided each feature by.
    n_iter_ : int
        Epochs run.
    history_ : Bunch
        Arrays by epoch: its `mistakes`, and the `solver_calls` and `seconds` so far.
    fit_report_ : Bunch
        `solver_calls`, `cache_hits`, `mistakes` (in the last epoch), `timed_out` and `converged`
        (that epoch was exact and had no mistake).

    Examples
    --------
    >>> from svmcache.structured import MultiLabel, StructuredPerceptron
    >>> X, Y = [[1, 0], [0, 1], [1, 1], [0, 0]], [[1, 0], [0, 1], [1, 1], [0, 0]]
    >>> StructuredPerceptron(MultiLabel()).fit(X, Y).predict([[3, -2]]).tolist()
    [[1, 0]]
    """

    model: StructuredModel = parameter(MISSING, Chain, MultiLabel, ProgramModel, kw_only=False)
    max_iter: int = parameter(20, COUNT)

    def _learner(self, task: Task) -> Learner:
        return lambda training: run_perceptron(training, self.max_iter)
