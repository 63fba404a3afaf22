"""The binding of csrc/fair: arrays in, arrays out, the GIL released."""

import numpy as np

from libc.stdint cimport int64_t
from libc.string cimport memset

from svmcache._bridge cimport Call, Matrix, svmc_error, svmc_isa, svmc_matrix, svmc_runtime


cdef extern from "fair/fair.h" nogil:
    ctypedef struct svmc_loss:
        bint regression, squared
        double epsilon, smoothing
    ctypedef struct svmc_site:
        svmc_matrix X
        const int64_t *columns
        const double *labels
        const double *positives
        double loss
        double *gradient
    ctypedef struct svmc_models:
        const double *values
        int64_t count, features
    svmc_error svmc_sweep_sites(
        const svmc_runtime *, svmc_site *, int64_t count, svmc_models, svmc_loss)
    void svmc_dot_rows(svmc_isa, const svmc_matrix *, const double *vector, double *products)
    void svmc_combine_rows(svmc_isa, const svmc_matrix *, const double *factors, double *sums)


cdef Call one_thread = Call(1)


cdef class SiteView:
    """A site's arrays, kept alive for C to read. `columns` is sorted, or None for all."""

    cdef svmc_site c
    cdef int64_t models, last_feature
    cdef object arrays

    def __init__(self, Matrix X not None, const int64_t[::1] columns,
                 const double[::1] labels not None, const double[::1] positives not None):
        cdef int64_t at
        if not (X.c.rows and X.c.columns and positives.shape[0]):
            raise ValueError("A site needs at least one row, one feature and one model.")
        if labels.shape[0] != X.c.rows or (columns is not None and columns.shape[0] != X.c.columns):
            raise ValueError("A site's rows, labels and columns do not agree in shape.")
        self.arrays = X, columns, labels, positives
        self.models = positives.shape[0]
        self.c.X = X.c
        self.c.labels = &labels[0]
        self.c.positives = &positives[0]
        self.last_feature = X.c.columns - 1
        if columns is not None:
            for at in range(X.c.columns):
                if columns[at] <= (columns[at - 1] if at else -1):
                    raise ValueError("A site's columns must rise, and not be negative.")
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
        if view is None or view.models != shared.count or view.last_feature >= shared.features or (
            view.c.columns == NULL and view.c.X.columns != shared.features
        ):
            raise ValueError("A site and the model do not agree in shape.")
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


cdef svmc_matrix as_matrix(const double[:, ::1] rows) noexcept:
    cdef svmc_matrix X
    memset(&X, 0, sizeof(X))
    X.rows, X.columns, X.values = rows.shape[0], rows.shape[1], &rows[0, 0]
    return X


def dot_rows(const double[:, ::1] rows not None, const double[::1] vector not None):
    """Return `rows @ vector`, without BLAS."""
    if rows.shape[1] != vector.shape[0]:
        raise ValueError("The rows and the vector do not agree in shape.")
    cdef svmc_matrix X = as_matrix(rows)
    result = np.empty(X.rows)
    cdef double[::1] products = result
    with nogil:
        svmc_dot_rows(one_thread.c.isa, &X, &vector[0], &products[0])
    return result


def combine_rows(const double[:, ::1] rows not None, const double[::1] factors not None):
    """Return `factors @ rows`, without BLAS."""
    if rows.shape[0] != factors.shape[0]:
        raise ValueError("The rows and their factors do not agree in shape.")
    cdef svmc_matrix X = as_matrix(rows)
    result = np.empty(X.columns)
    cdef double[::1] sums = result
    with nogil:
        svmc_combine_rows(one_thread.c.isa, &X, &factors[0], &sums[0])
    return result
