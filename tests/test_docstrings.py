"""Every public class and function has an example, and the example is true."""

import doctest
import inspect
from importlib import import_module
from importlib.util import find_spec

import matplotlib
import pytest

MODULES = ["svmcache", "svmcache.momentum", "svmcache.structured", "svmcache.fair"]
MODULES += ["svmcache.torch"] if find_spec("torch") else []
NAMES = [(module, name) for module in MODULES for name in import_module(module).__all__]


@pytest.mark.parametrize(("module", "name"), NAMES)
def test_examples(module, name, tmp_path, monkeypatch):
    matplotlib.use("Agg")
    monkeypatch.chdir(tmp_path)
    text = getattr(import_module(module), name).__doc__
    example = doctest.DocTestParser().get_doctest(text, {}, name, None, 0)
    failed, attempted = doctest.DocTestRunner().run(example)
    assert attempted and not failed


@pytest.mark.parametrize(("module", "name"), NAMES)
def test_the_source_is_found_and_each_parameter_is_described(module, name):
    public = getattr(import_module(module), name)
    assert name in inspect.getsource(public)
    if hasattr(public, "fit"):
        described = [
            line.partition(" : ")[0].strip().split(", ")
            for line in public.__doc__.splitlines()
            if " : " in line
        ]
        assert set(inspect.signature(public).parameters) <= {
            each for line in described for each in line
        }
