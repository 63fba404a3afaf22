from samples import run_python

SCRIPT = """
import numpy as np, onnxruntime, skl2onnx
from sklearn.svm import SVC, SVR
X = np.random.RandomState(0).randn(90, 3).astype("float32")
for kind in (SVC, SVR):
    model = kind().fit(X, X.argmax(axis=1))
    graph = skl2onnx.to_onnx(model, X[:1]).SerializeToString()
    found = onnxruntime.InferenceSession(graph).run(None, {"X": X})[0].ravel()
    print(kind.__module__, np.allclose(found, model.predict(X), atol=1e-4))
"""


def test_an_unchanged_export_under_svmcache_run(need, tmp_path):
    need("skl2onnx"), need("onnxruntime")
    (script := tmp_path / "script.py").write_text(SCRIPT)
    assert run_python("-m", "svmcache", "run", script) == "svmcache.svm True\n" * 2
