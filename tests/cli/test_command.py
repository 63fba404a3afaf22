import os
import pty
import subprocess
import sys
from pathlib import Path

import pytest
from libsvm_tools import sample, write_data

import svmcache

COMMAND = [sys.executable, "-m", "svmcache"]
ENVIRONMENT = os.environ | {"PYTHONPATH": str(Path(svmcache.__file__).parents[1])}


@pytest.mark.parametrize("command", ["", "train", "predict", "scale", "grid"])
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
    screen, terminal = pty.openpty()
    termios.tcsetwinsize(terminal, (24, 120))
    command = [*COMMAND, "train", "data"]
    done = subprocess.run(command, stdout=subprocess.PIPE, stderr=terminal, env=ENVIRONMENT)
    os.set_blocking(screen, False)
    assert done.stdout.decode() == summary and b"c_svc" in os.read(screen, 4096)
    os.close(screen)
    os.close(terminal)
