import numpy as np
from samples import run_python

SCRIPT = """
import sys
import numpy as np
from pyod.models.ocsvm import OCSVM
X = np.random.RandomState(0).randn(500, 4)
model = OCSVM(tol=1e-6).fit(X)
np.save(sys.argv[1], model.decision_function(2 * X))
print(type(model.detector_).__module__, model.support_vectors_.shape[1], model.labels_.sum())
"""


def test_an_unchanged_script_under_svmcache_run(need, tmp_path):
    need("pyod")
    (script := tmp_path / "script.py").write_text(SCRIPT)
    ours = run_python("-m", "svmcache", "run", script, tmp_path / "ours")
    theirs = run_python(script, tmp_path / "theirs")
    assert (ours, theirs) == ("svmcache.svm 4 50\n", "sklearn.svm._classes 4 50\n")
    scores = [np.load(tmp_path / f"{name}.npy") for name in ("ours", "theirs")]
    np.testing.assert_allclose(*scores, atol=1e-3)
