import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from libsvm_tools import sample, write_data

import svmcache

COMMAND = [sys.executable, "-m", "svmcache"]
ENVIRONMENT = os.environ | {"PYTHONPATH": str(Path(svmcache.__file__).parents[1])}


@pytest.mark.parametrize("command", ["", "train", "predict", "scale", "grid", "run"])
def test_usage(run, command):
    assert run(command, "--help") == run(command, code=1)
    assert run(command, "--help").startswith(f"Usage: svmcache {command}")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("fit data", "unknown command 'fit'"),
        ("train -z 1 data", "unknown option -z"),
        ("train -c", "-c lacks a value"),
        ("train -c data", "-c must be a number from 0, not 'data'"),
        ("train -c 0 data", "-c must be above 0"),
        ("train -g nan data", "-g must be"),
        ("train -g large data", "-g must be a number from 0, scale or auto"),
        ("train -t 5 data", "-t must be 0 to 4, or a kernel's name"),
        ("train -t gauss data old", "-t must be 0 to 4 or one of linear, poly, rbf"),
        ("train -t callable -v 2 data", "-t must be 0 to 4 or one of"),
        ("grid -g scale data", "use -log2c"),
        ("run absent.py", "no such script: 'absent.py'"),
        ("train -s 5 data", "-s must be a whole number from 0 to 4"),
        ("train -v 1 data", "-v must be a whole number from 2"),
        ("train -wx 1 data", "the label in -wN must be"),
        ("train --jobs 0.5 data", "--jobs must be"),
        ("train data old extra", "train takes [options] data [model]"),
        ("train absent old", "absent: No such file"),
        ("train data no/folder", "no/folder: No such file"),
        ("train data data", "data: this is an input"),
        (
            "train bad old",
            r"bad, line 2: expected a finite number as the value of index 1, found '\x1b'",
        ),
        (
            "train fractions old",
            "fractions, line 2: a class label is a 32-bit whole number, and 0.2",
        ),
        ("train -s 1 -n 1 data old", "data: The specified nu is infeasible"),
        ("train -t 4 data old", "data, line 1: a precomputed kernel's row starts with 0:serial"),
        ("train -t 4 kernel old", "kernel, line 2: a precomputed kernel needs indices 1 to 2"),
        ("predict data model", "predict takes [options] data model output"),
        ("predict data data old", "data, line 1: '0' is not a header word"),
        ("predict bad model old", "bad, line 2"),
        ("predict data model model", "model: this is an input"),
        ("predict -b 1 data model old", "model: the model has no probabilities"),
        ("scale -l 1 data", "-l -u: the lower limit must be below the upper"),
        ("scale -y 1 0 data", "-y: the lower limit"),
        ("scale -s old -r old data", "-s and -r cannot"),
        ("scale -s old bad", "bad, line 2"),
        ("grid -log2c null -log2g null data", "-log2c and -log2g cannot both"),
        ("grid -log2c 1,5,0 data", "-log2c must be null, or begin,end,step"),
        ("grid -log2g 1,5,-1 data", "-log2g must be"),
        ("grid -c 2 data", "use -log2c"),
        ("grid -log2p -2,0,1 data", "-log2p searches epsilon-SVR's epsilon"),
        ("grid -s 3 -p 1 -log2p -2,0,1 data", "-log2p searches epsilon-SVR's epsilon"),
        ("grid -svmtrain ./train data", "-svmtrain ./train: svmcache runs no other trainer"),
        ("train -s 1 -n 1 -v 2 data", "data: The specified nu is infeasible"),
    ],
)
def test_an_error_is_one_line_and_changes_no_file(run, arguments, message):
    write_data("data", *sample((0, 1), 11))
    Path("bad").write_text("1 1:1\n2 1:\x1b\n")
    Path("fractions").write_text("1 1:1\n0.2 1:2\n0.7 1:3\n")
    Path("kernel").write_text("1 0:1 1:1 2:0\n2 0:2 2:1\n")
    Path("old").write_text("old")
    run("train data model")
    before = {path: path.read_bytes() for path in Path().iterdir()}
    assert run(arguments, code=1) == ""
    assert run.err.startswith(f"svmcache: {message}") and run.err.count("\n") == 1
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


def test_scale_reads_a_pipe_without_importing_scikit_learn():
    command = [sys.executable, "-X", "importtime", "-m", "svmcache", "scale", "-"]
    done = subprocess.run(command, input=b"1 1:2\n2 1:4\n", capture_output=True, env=ENVIRONMENT)
    assert done.stdout == b"1 1:-1 \n2 1:1 \n" and b"sklearn" not in done.stderr


@pytest.mark.parametrize(
    "arguments",
    [
        ["-m", "svmcache", "train", "-b", "1", "-t", "rbf", "-g", "scale", "data"],
        ["-m", "svmcache", "predict", "-b", "1", "data", "model", "out"],
        ["-m", "svmcache", "predict", "data", "saved.npz", "out"],
        ["-c", "import svmcache; svmcache.load_model('saved.npz').predict([[1] * {width}])"],
    ],
)
def test_quick_starts_import_neither_scikit_learn_nor_scipy(run, arguments):
    X, y = sample((0, 1, 2))
    write_data("data", X, y)
    run("train -b 1 data model")
    svmcache.save(svmcache.SVC().fit(X, y), "saved.npz")
    words = [word.format(width=X.shape[1]) for word in arguments]
    command = [sys.executable, "-X", "importtime", *words]
    done = subprocess.run(command, capture_output=True, text=True, env=ENVIRONMENT, check=True)
    packages = {line.split("|")[-1].strip().split(".")[0] for line in done.stderr.splitlines()}
    assert "numpy" in packages and not packages & {"sklearn", "scipy", "joblib", "tqdm"}


def test_version(run):
    assert run("--version") == f"svmcache {svmcache.__version__}\n"
    assert re.match(r"\d+\.\d+\.\d+", svmcache.__version__)


def test_a_reader_that_leaves_causes_no_noise():
    write_data("data", *sample(None, 10_000))
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen([*COMMAND, "scale", "data"], env=ENVIRONMENT, **pipes) as process:
        process.stdout.readline()
        process.stdout.close()
        assert process.stderr.read() == b""
    assert process.returncode == 141


def test_progress_shows_on_a_terminal_only(run):
    termios = pytest.importorskip("termios")
    write_data("data", *sample((0, 1)))
    summary = run("train data")
    assert run.err == ""
    screen, terminal = os.openpty()
    termios.tcsetwinsize(terminal, (24, 120))
    command = [*COMMAND, "train", "data"]
    done = subprocess.run(command, stdout=subprocess.PIPE, stderr=terminal, env=ENVIRONMENT)
    os.set_blocking(screen, False)
    assert done.stdout.decode() == summary and b"SVC: 100%" in os.read(screen, 4096)
    os.close(screen)
    os.close(terminal)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_removes_unfinished_files_and_then_kills(run, number):
    write_data("data", *sample((0, 1)))
    run("train data model")
    script = f"""
import os, signal, svmcache.cli
signal.signal(signal.SIGINT, signal.default_int_handler)
os.fsync = lambda _: signal.raise_signal({int(number)})  # once the output is all but complete
svmcache.cli.main()
"""
    command = [sys.executable, "-c", script, "predict", "data", "model", "out"]
    done = subprocess.run(command, capture_output=True, env=ENVIRONMENT)
    assert (done.returncode, done.stderr) == (-number, b"")
    assert sorted(os.listdir()) == ["data", "model"]


@pytest.mark.parametrize("closed", [">&-", "2>&-", "<&- >&- 2>&-"])
def test_closed_streams(run, closed):
    write_data("data", *sample((0, 1)))
    summary = run("train -w7 2 data expected")
    command = ["sh", "-c", f'"$@" {closed}', "sh", *COMMAND, "train", "-w7", "2", "data", "model"]
    done = subprocess.run(command, capture_output=True, text=True, env=ENVIRONMENT)
    assert done.returncode == 0 and done.stdout == (summary if closed == "2>&-" else "")
    assert Path("model").read_text() == Path("expected").read_text()


@pytest.mark.parametrize("command", ["train rows", "scale rows", "predict rows model out"])
@pytest.mark.parametrize(
    "table", ["1,0.5,2\n", "y,a,b\n1,2,3\n", "1;0,5;2\n", "1\t0.5\t2\n", "Title\n\n1,12:30,2\n"]
)
def test_csv_is_named_with_the_way_to_convert_it(run, command, table):
    Path("rows").write_text(table)
    run(command, code=1)
    assert "CSV" in run.err and "dump_svmlight_file" in run.err


def test_an_archive_as_data_is_named(run):
    svmcache.save(svmcache.SVC(), "saved.npz")
    np.savez("arrays.npz", X=np.eye(2))
    run("train saved.npz", code=1)
    assert "saved.npz, line 1: this is a .npz model from svmcache.save" in run.err
    run("train arrays.npz", code=1)
    assert "this is a NumPy .npz" in run.err
