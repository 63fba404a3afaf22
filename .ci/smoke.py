"""Check an installed svmcache: its compiled modules load, and a model fits and predicts."""

import sys
import sysconfig
from importlib import import_module
from importlib.metadata import version
from pathlib import Path

from sklearn.datasets import load_digits

import svmcache

package = Path(svmcache.__file__).parent
assert "site-packages" in package.parts, f"{package} is not an installed package"
for stub in package.rglob("*.pyi"):
    import_module(".".join(stub.relative_to(package.parent).with_suffix("").parts))
assert not sysconfig.get_config_var("Py_GIL_DISABLED") or not sys._is_gil_enabled()

X, y = load_digits(return_X_y=True)
model = svmcache.SVC(C=10).fit(X[::2], y[::2])
accuracy = model.score(X[1::2], y[1::2])
assert model.fit_report_.status == "converged" and accuracy > 0.97, (model.fit_report_, accuracy)
print(f"svmcache in {package}: {accuracy:.1%} of held-out digits")
print(*(f"{name} {version(name)}" for name in ("numpy", "scipy", "scikit-learn")), sep=", ")
