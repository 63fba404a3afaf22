"""The versioned state that pickles and saved files both carry."""

from collections.abc import Iterator
from contextlib import contextmanager
from inspect import signature
from typing import Any

from sklearn import config_context
from sklearn.base import BaseEstimator
from sklearn.utils import Bunch

FORMAT = 1
_REQUESTS = "_metadata_request"  # where scikit-learn keeps what set_fit_request and its kin set


def metadata_requests(model: BaseEstimator) -> dict[str, dict[str, Any]]:
    """The arguments of the `set_{method}_request` calls that would repeat a model's requests."""
    if _REQUESTS not in vars(model):
        return {}
    return {
        method: dict(request.requests)
        for method, request in vars(vars(model)[_REQUESTS]).items()
        if hasattr(model, f"set_{method}_request")
    }


def request_metadata(model: BaseEstimator, requests: dict[str, dict[str, Any]]) -> None:
    """Make those of the requests that the model's methods can take."""
    for method, aliases in requests.items():
        if setter := getattr(model, f"set_{method}_request", None):
            accepted = signature(setter).parameters
            with config_context(enable_metadata_routing=True):  # for this thread alone
                setter(**{name: alias for name, alias in aliases.items() if name in accepted})


class StoredEstimator(BaseEstimator):
    """The base of every estimator in the package.

    Its state is its instance attributes, so these are part of the stored format. Keep them to
    numbers, strings, None, lists, dicts, arrays, CSR matrices, flat `Bunch` records and other
    stored estimators. List what can be rebuilt in `_transient`, and rebuild it in `_restore`.
    A public subclass sets `__module__` to its public import path.
    """

    _transient: tuple[str, ...] = ()

    def _restore(self) -> None:
        """Raise ValueError if loaded attributes disagree, and rebuild the transient ones."""

    @contextmanager
    def _all_or_nothing(self) -> Iterator[None]:
        """Put the attributes back if the block raises: a failed fit keeps the last model."""
        before = dict(vars(self))
        try:
            yield
        except BaseException:
            self.__dict__ = before
            raise

    def __getstate__(self) -> dict[str, Any]:
        kept = {name: value for name, value in vars(self).items() if name not in self._transient}
        kept.pop(_REQUESTS, None)
        records = {name: dict(value) for name, value in kept.items() if isinstance(value, Bunch)}
        attributes = {name: value for name, value in kept.items() if name not in records}
        state = {"format": FORMAT, "attributes": attributes, "records": records}
        if requests := metadata_requests(self):
            state["requests"] = requests
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        if state.get("format") != FORMAT:
            raise ValueError(
                f"This model is stored in format {state.get('format')!r}, and this release of "
                f"svmcache reads format {FORMAT}. Upgrade svmcache to open it."
            )
        self.__dict__.update(state["attributes"])
        self.__dict__.update({name: Bunch(**fields) for name, fields in state["records"].items()})
        request_metadata(self, state.get("requests", {}))
        self._restore()
