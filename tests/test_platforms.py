"""What differs on Windows, on free-threaded Python and between releases of scikit-learn."""

import os
import signal
import subprocess
import sys
import sysconfig
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import sklearn.svm
from linear_reference import assert_stops_on_ctrl_c
from numpy.testing import assert_array_equal
from samples import curved, run_python

import svmcache
from svmcache import SVC, GridSearchCV
from svmcache._engine.bridge import ISA
from svmcache._sklearn import unpatched
from svmcache.cli import main
from svmcache.io import _files
from svmcache.io._files import check_writable, whole_file

on_windows = pytest.mark.skipif(sys.platform != "win32", reason="only Windows behaves so")


def write(path, content):
    with whole_file(path) as file:
        file.write(content)


@pytest.mark.skipif("SVMCACHE_ISA" in os.environ, reason="the instruction set is chosen by hand")
def test_the_widest_instruction_set_is_found():
    has = np._core._multiarray_umath.__cpu_features__
    widest = "avx512" if has.get("AVX512_SKX") else "avx2"
    assert (widest if has.get("AVX2") and has.get("FMA3") else "baseline") == ISA


@pytest.mark.parametrize("model", [SVC(n_jobs=2), GridSearchCV(SVC(n_jobs=2), {"gamma": [1, 2]})])
def test_ctrl_c_is_heard_while_threads_work(model):
    X, _, y = curved(200_000, 10, noise=2)
    assert_stops_on_ctrl_c(lambda: model.fit(X, y))


@pytest.mark.skipif(not sysconfig.get_config_var("Py_GIL_DISABLED"), reason="has a GIL")
def test_no_module_turns_the_gil_on():
    script = """
import importlib, pathlib, sys, svmcache
package = pathlib.Path(svmcache.__file__).parent
for stub in package.rglob("*.pyi"):
    importlib.import_module(".".join(stub.relative_to(package.parent).with_suffix("").parts))
print(sys._is_gil_enabled())
"""
    assert run_python("-c", script).split() == ["False"]


def test_threads_fit_and_share_a_new_model():
    X, _, y = curved(300)
    expected = SVC().fit(X, y).decision_function(X)
    start = threading.Barrier(4)

    def work(shared):
        start.wait()
        return shared.decision_function(X), shared.fit(X, y).decision_function(X)

    with ThreadPoolExecutor(4) as pool:
        for _ in range(30):
            for found in pool.map(work, [SVC().fit(X, y)] * 4):
                assert_array_equal(found, [expected, expected])


def test_a_command_leaves_warnings_as_it_found_them(tmp_path):
    (tmp_path / "data").write_text("1 1:1\n2 1:2\n")
    before = warnings.showwarning
    assert main(["train", "-q", str(tmp_path / "data"), str(tmp_path / "model")]) == 0
    assert warnings.showwarning is before


@pytest.mark.parametrize("fitted", [True, False])
def test_to_sklearn_refuses_to_drop_probabilities(monkeypatch, fitted):
    class Later(sklearn.svm.SVC):
        def __init__(self, C=1.0):
            super().__init__(C=C)

    X, _, y = curved()
    plain, calibrated = SVC().fit(X, y), SVC(probability=True)
    monkeypatch.setattr(unpatched, "SVC", Later)
    assert type(svmcache.to_sklearn(plain)) is Later
    with pytest.raises(TypeError, match=r"cannot carry the probabilities.*CalibratedClassifierCV"):
        svmcache.to_sklearn([calibrated.fit(X, y) if fitted else calibrated])


def test_the_null_device_takes_a_model():
    check_writable(os.devnull)
    svmcache.save(SVC(), os.devnull)
    assert not os.path.isfile(os.devnull)


def test_a_name_with_spaces_and_accents(tmp_path):
    path = tmp_path / "modèle 模型.npz"
    svmcache.save(SVC(C=3), path)
    assert svmcache.load(path).C == 3 and os.listdir(tmp_path) == [path.name]


def test_a_name_that_ends_in_a_slash_is_a_folder(tmp_path):
    with pytest.raises(IsADirectoryError):
        check_writable(f"{tmp_path}/new/")


@on_windows
@pytest.mark.parametrize("name", ["model 12:30", "which?", "a|b"])
def test_a_name_that_windows_forbids_is_refused_before_the_work(tmp_path, name):
    with pytest.raises(OSError, match="Invalid argument"):
        check_writable(tmp_path / name)


@on_windows
def test_a_brief_reader_is_waited_for(tmp_path):
    write(tmp_path / "model", b"old")
    with open(tmp_path / "model") as reader:
        threading.Timer(0.1, reader.close).start()
        write(tmp_path / "model", b"new")
    assert (tmp_path / "model").read_bytes() == b"new"


@on_windows
def test_a_lasting_reader_keeps_the_old_file(tmp_path, monkeypatch):
    monkeypatch.setattr(_files, "_SECONDS_FOR_A_READER", 0.05)
    write(tmp_path / "model", b"old")
    with open(tmp_path / "model") as reader:
        with pytest.raises(PermissionError, match=r"may have the file open: .*model'"):
            write(tmp_path / "model", b"new")
        assert reader.read() == "old" and os.listdir(tmp_path) == ["model"]


@on_windows
def test_a_named_pipe_is_opened_once():
    import _winapi

    name = rf"\\.\pipe\svmcache-{os.getpid()}"
    pipe = _winapi.CreateNamedPipe(name, _winapi.PIPE_ACCESS_INBOUND, 0, 1, 99, 99, 0, 0)
    try:
        write(name, b"through")
        assert _winapi.ReadFile(pipe, 99)[0] == b"through"
    finally:
        _winapi.CloseHandle(pipe)


@on_windows
@pytest.mark.parametrize("name", ["SIGINT", "SIGBREAK"])
def test_an_interrupted_command_leaves_no_file_and_tells_the_shell(tmp_path, name):
    (tmp_path / "data").write_text("1 1:1\n2 1:2\n")
    script = f"""
import os, signal, sys, svmcache.cli
os.fsync = lambda _: signal.raise_signal({int(getattr(signal, name))})
sys.exit(svmcache.cli.main())
"""
    environment = os.environ | {"PYTHONPATH": os.path.dirname(svmcache.__path__[0])}
    command = [sys.executable, "-c", script, "train", "data"]
    done = subprocess.run(command, capture_output=True, cwd=tmp_path, env=environment)
    assert (done.returncode, done.stderr, os.listdir(tmp_path)) == (0xC000013A, b"", ["data"])


@on_windows
def test_an_affinity_mask_limits_the_threads():
    script = """
import psutil
from svmcache._engine.threads import thread_count
psutil.Process().cpu_affinity([0])
print(thread_count(None))
"""
    assert int(run_python("-c", script)) == 1
