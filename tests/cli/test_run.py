"""`svmcache run` is `python`, with `sklearn.svm` patched."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

import svmcache

PROGRAM = """
import pickle, sys
from sklearn.svm import SVC
from beside import WORD

class Mine(SVC):
    pass

model = pickle.loads(pickle.dumps(Mine().fit([[0], [1]], [0, 1])))
print(__name__, WORD, model.fit_report_.status, *sys.argv[1:], input())
sys.exit(3)
"""


def run_program(*arguments):
    environment = os.environ | {"PYTHONPATH": str(Path(svmcache.__file__).parents[1])}
    command = [sys.executable, "-m", "svmcache", "run", *arguments]
    return subprocess.run(command, input="typed", capture_output=True, text=True, env=environment)


@pytest.mark.parametrize(("folder", "target"), [("in", ["in/job.py"]), (".", ["-m", "job"])])
def test_it_keeps_its_arguments_imports_input_and_exit_code(folder, target):
    Path(folder).mkdir(exist_ok=True)
    Path(folder, "job.py").write_text(PROGRAM)
    Path(folder, "beside.py").write_text("WORD = 'found'")
    done = run_program(*target, "--help", "-m")
    assert (done.stdout, done.returncode) == ("__main__ found converged --help -m typed\n", 3)


def test_an_error_keeps_its_traceback():
    Path("job.py").write_text("raise ValueError('mine')")
    done = run_program("job.py")
    assert done.returncode == 1 and 'job.py", line 1' in done.stderr
    assert done.stderr.endswith("ValueError: mine\n")
