"""The versioned state that pickles and saved files both carry."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from sklearn.base import BaseEstimator
from sklearn.utils import Bunch

FORMAT = 1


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
        records = {name: dict(value) for name, value in kept.items() if isinstance(value, Bunch)}
        attributes = {name: value for name, value in kept.items() if name not in records}
        return {"format": FORMAT, "attributes": attributes, "records": records}

    def __setstate__(self, state: dict[str, Any]) -> None:
        if state.get("format") != FORMAT:
            raise ValueError(
                f"This model is stored in format {state.get('format')!r}, and this release of "
                f"svmcache reads format {FORMAT}. Upgrade svmcache to open it."
            )
        self.__dict__.update(state["attributes"])
        self.__dict__.update({name: Bunch(**fields) for name, fields in state["records"].items()})
        self._restore()
