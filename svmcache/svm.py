"""The five kernel estimators.

Each is a subclass of scikit-learn's class of its name, so that other tools know it. Fitting and
prediction come from the first base alone.
"""

from numbers import Real

from svmcache._estimators.base import NOT_NEGATIVE, declared, parameter
from svmcache._estimators.classes import KernelClassifier, KernelDetector, KernelRegressor
from svmcache._estimators.docstrings import with_classes, without_classes
from svmcache._sklearn import Interval, unpatched

__all__ = ["SVC", "SVR", "NuSVC", "NuSVR", "OneClassSVM"]

_C = Interval(Real, 0, None, closed="right")
_NU = Interval(Real, 0, 1, closed="right")


@with_classes
@declared
class SVC(KernelClassifier, unpatched.SVC):
    """C-support vector classification, one class against another.

    Parameters
    ----------
    C : float, default=1.0
        The price of a row inside the margin. Infinity asks for a hard margin.
    $parameters

    Attributes
    ----------
    $attributes

    Examples
    --------
    >>> from svmcache import SVC
    >>> model = SVC(C=10).fit([[0, 0], [1, 1], [0, 1], [1, 0]], ["even", "even", "odd", "odd"])
    >>> model.predict([[0.9, 0.8], [0.1, 0.9]]).tolist()
    ['even', 'odd']
    """

    formulation = "c_svc"
    C: float = parameter(1.0, _C)


@with_classes
@declared
class NuSVC(KernelClassifier, unpatched.NuSVC):
    """Nu-support vector classification, one class against another.

    Parameters
    ----------
    nu : float, default=0.5
        At most this share of the rows lies inside the margin, and at least this share supports it.
    $parameters

    Attributes
    ----------
    $attributes

    Examples
    --------
    >>> from svmcache import NuSVC
    >>> NuSVC(nu=0.25).fit([[0], [1], [4], [5]], [0, 0, 1, 1]).predict([[1.5], [3.5]]).tolist()
    [0, 1]
    """

    formulation = "nu_svc"
    nu: float = parameter(0.5, _NU)


@without_classes
@declared
class SVR(KernelRegressor, unpatched.SVR):
    """Epsilon-support vector regression.

    Parameters
    ----------
    C : float, default=1.0
        The price of each unit by which an error exceeds `epsilon`.
    epsilon : float, default=0.1
        The largest error that costs nothing.
    $parameters

    Attributes
    ----------
    $attributes

    Examples
    --------
    >>> from svmcache import SVR
    >>> model = SVR(kernel="linear", C=10, epsilon=0.01).fit([[0], [1], [2]], [1, 3, 5])
    >>> model.predict([[3]]).round(1).tolist()
    [7.0]
    """

    formulation = "epsilon_svr"
    C: float = parameter(1.0, _C)
    epsilon: float = parameter(0.1, NOT_NEGATIVE)


@without_classes
@declared
class NuSVR(KernelRegressor, unpatched.NuSVR):
    """Nu-support vector regression.

    Parameters
    ----------
    C : float, default=1.0
        The price of each unit by which an error leaves the tube.
    nu : float, default=0.5
        The tube is as wide as leaves at most this share of the rows outside it.
    $parameters

    Attributes
    ----------
    $attributes

    Examples
    --------
    >>> from svmcache import NuSVR
    >>> model = NuSVR(kernel="linear", C=10).fit([[0], [1], [2]], [1, 3, 5])
    >>> model.predict([[3]]).round(1).tolist()
    [7.0]
    """

    formulation = "nu_svr"
    C: float = parameter(1.0, _C)
    nu: float = parameter(0.5, _NU)


@without_classes
@declared
class OneClassSVM(KernelDetector, unpatched.OneClassSVM):
    """Outlier detection, by a boundary around most of the rows.

    Parameters
    ----------
    nu : float, default=0.5
        The share of the training rows that lies outside the boundary, ties aside.
    $parameters

    Attributes
    ----------
    offset_ : ndarray of shape (1,)
        `score_samples` less `decision_function`.
    $attributes

    Examples
    --------
    >>> from svmcache import OneClassSVM
    >>> model = OneClassSVM(nu=0.25, gamma=0.1).fit([[0], [0.4], [0.6], [1]])
    >>> model.predict([[0.5], [9]]).tolist()
    [1, -1]
    """

    formulation = "one_class"
    nu: float = parameter(0.5, _NU)


BY_FORMULATION = {cls.formulation: cls for cls in (SVC, NuSVC, OneClassSVM, SVR, NuSVR)}
