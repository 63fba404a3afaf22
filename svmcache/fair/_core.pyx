"""The binding of csrc/linear/fair.c: arrays in, arrays out, the GIL released."""

import numpy as np

from libc.stdint cimport int64_t

from svmcache._engine.bridge cimport Call, Matrix, require
from svmcache._engine.bridge cimport svmc_error, svmc_isa, svmc_matrix, svmc_runtime


cdef extern from "linear.h" nogil:
    ctypedef struct svmc_loss:
        bint regression, squared
        double epsilon, smoothing
    ctypedef struct svmc_site:
        svmc_matrix X
        const int64_t *columns
        const double *labels
        const double *weights
        const double *positives
        double loss
        double *gradient
    ctypedef struct svmc_models:
        const double *values
        int64_t count, features
    svmc_error svmc_sweep_sites(
        const svmc_runtime *, svmc_site *, int64_t count, svmc_models, svmc_loss)
    void svmc_multiply_rows(svmc_isa, const svmc_matrix *, bint transposed, const double *, double *)


cdef Call one_thread = Call(1)


cdef class SiteView:
    """A site's arrays, kept alive for C to read. `columns` is sorted, or None for all."""

    cdef svmc_site c
    cdef int64_t models, last_feature
    cdef object arrays

    def __init__(self, Matrix X not None, const int64_t[::1] columns,
                 const double[::1] labels not None, const double[::1] weights,
                 const double[::1] positives not None):
        cdef int64_t at
        require(X.c.rows and X.c.columns and positives.shape[0] and labels.shape[0] == X.c.rows, "site's rows and labels")
        require(columns is None or columns.shape[0] == X.c.columns, "site's columns")
        require(weights is None or weights.shape[0] == X.c.rows, "site's rows and weights")
        self.arrays = X, columns, labels, weights, positives
        if weights is not None:
            self.c.weights = &weights[0]
        self.models = positives.shape[0]
        self.c.X = X.c
        self.c.labels = &labels[0]
        self.c.positives = &positives[0]
        self.last_feature = X.c.columns - 1
        if columns is not None:
            for at in range(X.c.columns):
                require(columns[at] > (columns[at - 1] if at else -1), "site's columns")
            self.c.columns = &columns[0]
            self.last_feature = columns[X.c.columns - 1]


def sweep_sites(Call call, list views, const double[:, ::1] models, bint squared, double smoothing):
    """Return each site's mean loss, and their gradients one after another."""
    cdef svmc_models shared = svmc_models(&models[0, 0], models.shape[0], models.shape[1] - 1)
    cdef svmc_loss loss = svmc_loss(False, squared, 0, smoothing)
    cdef int64_t at, size = 0, count = len(views)
    cdef double[::1] room = np.empty(count * sizeof(svmc_site) // sizeof(double) + 1)
    cdef svmc_site *sites = <svmc_site *>&room[0]
    cdef SiteView view
    for at in range(count):
        view = views[at]
        require(view is not None and view.models == shared.count and view.last_feature < shared.features
                and (view.c.columns != NULL or view.c.X.columns == shared.features), "site and the model")
        sites[at] = view.c
        size += shared.count * (view.c.X.columns + 1)
    result = np.empty(count), np.empty(size)
    cdef double[::1] losses = result[0], gradients = result[1]
    size = 0
    for at in range(count):
        sites[at].gradient = &gradients[size]
        size += shared.count * (sites[at].X.columns + 1)
    with nogil:
        error = svmc_sweep_sites(&call.c, sites, count, shared, loss)
    call.check(error)
    for at in range(count):
        losses[at] = sites[at].loss
    return result


def multiply(const double[:, ::1] rows not None, const double[::1] vector not None, bint transposed=False):
    """Return `rows @ vector`, or `rows.T @ vector`, without BLAS."""
    require(rows.shape[not transposed] == vector.shape[0], "rows and the vector")
    cdef svmc_matrix X = svmc_matrix(rows.shape[0], rows.shape[1], &rows[0, 0], False, NULL, NULL)
    result = np.empty(rows.shape[transposed])
    cdef double[::1] out = result
    with nogil:
        svmc_multiply_rows(one_thread.c.isa, &X, transposed, &vector[0], &out[0])
    return result
