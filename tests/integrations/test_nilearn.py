import numpy as np
import pytest
import sklearn.svm

import svmcache


@pytest.mark.filterwarnings("ignore:Use a custom estimator")
def test_a_decoder_keeps_its_default_grid(need):
    decoding, image = need("nilearn.decoding"), need("nibabel").Nifti1Image
    voxels = np.random.RandomState(0).randn(4, 4, 4, 40)
    scans, mask = image(voxels, np.eye(4)), image(np.ones((4, 4, 4), np.int8), np.eye(4))
    ours, theirs = (
        decoding.DecoderRegressor(
            module.SVR(kernel="linear", tol=1e-6), mask, cv=2, screening_percentile=100
        ).fit(scans, voxels[0, 0].sum(axis=0))
        for module in (svmcache, sklearn.svm)
    )
    assert "C" in ours.cv_params_["beta"]
    np.testing.assert_allclose(ours.coef_, theirs.coef_, atol=1e-4)
