import pytest
import scipy.sparse as sp
from numpy.testing import assert_array_equal
from samples import ESTIMATORS, problem_for, values

import svmcache


@pytest.mark.parametrize("kind", ESTIMATORS)
@pytest.mark.parametrize("container", [lambda X: X, sp.csr_matrix], ids=["dense", "sparse"])
def test_only_the_public_class_has_to_be_trusted(need, kind, container):
    io = need("skops.io")
    X, y = problem_for(kind, 60)
    model, X = kind().fit(container(X), y), container(X)
    stored, name = io.dumps(model), f"svmcache.svm.{kind.__name__}"
    theirs = io.get_untrusted_types(data=io.dumps(svmcache.to_sklearn(model)))
    assert all(each.startswith("scipy.sparse") for each in theirs)
    assert io.get_untrusted_types(data=stored) == [*theirs, name]
    assert_array_equal(values(io.loads(stored, trusted=[*theirs, name]), X), values(model, X))
