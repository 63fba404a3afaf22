"""The binding of csrc/linear/svm: arrays in, arrays out, the GIL released."""

import numpy as np

from libc.stdint cimport int32_t, int64_t, uint8_t

from svmcache._engine.bridge cimport SVMC_BAD_ARGUMENT, Call, hold, require
from svmcache._engine.bridge cimport svmc_error, svmc_isa, svmc_matrix, svmc_runtime


from svmcache._engine.bridge import MALFORMED

cdef extern from "linear_svm.h" nogil:
    ctypedef bint c_bool "bool"
    ctypedef struct svmc_loss:
        bint regression, squared
        double epsilon, smoothing
    ctypedef struct svmc_rows:
        svmc_matrix matrix
        bint wide_indices
    ctypedef enum svmc_rows_form:
        SVMC_ROWS_SOUND, SVMC_ROWS_REPEAT, SVMC_ROWS_MALFORMED
    ctypedef struct svmc_peers:
        bint is_first, is_late
        int (*combine)(void *, c_bool, double *, int64_t, double *, int64_t) noexcept nogil
        void *context
    ctypedef struct svmc_svm:
        const svmc_peers *peers
        svmc_rows X
        svmc_loss loss
        bint l1, crammer_singer, free_intercept, warm, has_one_cost
        double constant, tol, max_seconds
        int64_t count, max_iter
        const double *targets
        const int32_t *classes
        const uint8_t *labels
        int32_t first_class
        const double *costs
        const double *positive_costs
    ctypedef struct svmc_svm_report:
        pass
    ctypedef struct svmc_svm_progress:
        int64_t problems_done
        double relative_gap
    svmc_error svmc_check_rows(const svmc_runtime *, const svmc_rows *, int64_t, svmc_rows_form *)
    svmc_error svmc_sparse_scores(
        const svmc_runtime *, const svmc_rows *, int64_t, const double *, int64_t, bint, double *)
    svmc_error svmc_fit_svm(
        const svmc_runtime *, const svmc_svm *, double *, svmc_svm_report *, svmc_svm_progress *)


STATUSES = ("converged", "max_iter", "max_time", "precision_limit", "not_finite")
REPORT = np.dtype(
    [("status", "i8"), ("passes", "i8"), ("newton_steps", "i8"), ("objective", "f8"), ("gap", "f8")]
)
assert REPORT.itemsize == sizeof(svmc_svm_report)


cdef int64_t view(X, svmc_rows *rows, list arrays) except -1:
    """Point `rows` at X's own arrays, and return how many values it stores."""
    dense = isinstance(X, np.ndarray)
    values = X if dense else X.data
    rows.matrix.single = values.dtype == np.float32
    rows.matrix.values = hold(arrays, values, np.float32 if rows.matrix.single else np.float64)
    rows.matrix.rows, rows.matrix.columns = X.shape
    rows.matrix.indptr, rows.matrix.indices, rows.wide_indices = NULL, NULL, False
    if dense:
        return values.size
    if X.indptr.shape != (rows.matrix.rows + 1,):
        raise ValueError(MALFORMED)
    rows.wide_indices = X.indices.itemsize > 4
    rows.matrix.indptr = <const int64_t *>hold(arrays, X.indptr, np.int64)
    rows.matrix.indices = <const int32_t *>hold(
        arrays, X.indices, np.int64 if rows.wide_indices else np.int32)
    return min(values.size, X.indices.size)


def repeats_an_index(X, threads):
    """Whether a row of a CSR matrix stores a column twice. Raises if the matrix is malformed."""
    cdef list arrays = []
    cdef svmc_rows rows
    cdef svmc_rows_form form
    cdef int64_t stored = view(X, &rows, arrays)
    cdef Call call = Call(threads)
    require(rows.matrix.indptr != NULL, "sparse matrix's arrays")
    with nogil:
        error = svmc_check_rows(&call.c, &rows, stored, &form)
    call.check(error)
    if form == SVMC_ROWS_MALFORMED:
        raise ValueError(MALFORMED)
    return form == SVMC_ROWS_REPEAT


def sparse_scores(X, coef, threads):
    """Return `X @ coef.T` for a CSR matrix, reading `coef` in C's order or in Fortran's."""
    cdef list arrays = []
    cdef svmc_rows rows
    cdef int64_t stored = view(X, &rows, arrays), count = len(coef)
    require(rows.matrix.indptr != NULL and coef.shape == (count, X.shape[1]), "rows and the weights")
    cdef bint by_column = coef.flags.f_contiguous
    cdef const double *weights = <double *>hold(arrays, coef.T if by_column else coef, np.float64)
    scores = np.empty((X.shape[0], count))
    cdef double[:, ::1] out = scores
    cdef Call call = Call(threads)
    with nogil:
        error = svmc_sparse_scores(&call.c, &rows, stored, weights, count, by_column, &out[0, 0])
    if error == SVMC_BAD_ARGUMENT:
        raise ValueError(MALFORMED)
    call.check(error)
    return scores


cdef class Progress:
    cdef svmc_svm_progress c
    cdef object watch

    def __call__(self):
        self.watch(self.c.problems_done, self.c.relative_gap)


cdef class PeerCall(Call):
    cdef svmc_peers c_peers
    cdef object peers


cdef int combine(void *context, c_bool largest, double *values, int64_t count, double *more,
                 int64_t more_count) noexcept with gil:
    cdef PeerCall call = <PeerCall>context
    try:
        arrays = [np.asarray(<double[:count]>values)]
        if more_count:
            arrays.append(np.asarray(<double[:more_count]>more))
        combined, call.c_peers.is_late = call.peers.combine(np.concatenate(arrays), largest)
        for array, part in zip(arrays, np.split(combined, [count])):
            array[:] = part
    except BaseException as exception:
        call.exception = exception
        return 1
    return 0


def fit(problems, settings, double[:, ::1] weights not None, bint warm, watch=None, peers=None):
    """Solve into `weights`, of shape (columns + 1, models), and return the problems' reports.

    Sparse rows must have passed `repeats_an_index`. `peers` is as `svmc_peers`, with an `isa` that
    they all have.
    """
    cdef list arrays = []
    cdef svmc_svm svm
    view(problems.X, &svm.X, arrays)
    y, rows, svm.count = problems.y, svm.X.matrix.rows, weights.shape[1]
    svm.loss = svmc_loss(settings.regression, settings.squared, settings.epsilon, 0)
    require(
        weights.shape[0] == svm.X.matrix.columns + 1
        and problems.costs.shape == (rows,)
        and y.shape in ((rows,), (rows, svm.count))
        and (problems.positive_costs is None or problems.positive_costs.shape == (svm.count,)),
        "rows, labels and weights",
    )
    svm.targets, svm.classes, svm.labels = NULL, NULL, NULL
    if y.ndim == 2:
        svm.labels = <const uint8_t *>hold(arrays, y, np.uint8)
    elif settings.regression:
        svm.targets = <const double *>hold(arrays, y, np.float64)
    else:
        svm.classes = <const int32_t *>hold(arrays, y, np.int32)
    svm.first_class = svm.count == 1
    svm.has_one_cost = problems.costs.strides == (0,)
    svm.costs = <const double *>hold(
        arrays, problems.costs[:1] if svm.has_one_cost else problems.costs, np.float64)
    svm.positive_costs = <const double *>hold(arrays, problems.positive_costs, np.float64)
    svm.l1, svm.crammer_singer, svm.warm = settings.l1, settings.crammer_singer, warm
    svm.constant, svm.free_intercept = settings.constant, settings.free_intercept
    svm.tol, svm.max_seconds = settings.tol, settings.max_time
    svm.max_iter = min(settings.max_iter, 1 << 62)
    reports = np.zeros(1 if svm.crammer_singer else svm.count, REPORT)
    cdef unsigned char[::1] raw = reports.view(np.uint8)
    cdef Progress progress = Progress()
    progress.watch = watch
    cdef PeerCall call = PeerCall(settings.threads, None if watch is None else progress)
    svm.peers = NULL
    if peers is not None:
        call.peers, call.c.isa, svm.peers = peers, <svmc_isa><int>min(peers.isa, <int>call.c.isa), &call.c_peers
        call.c_peers.is_first, call.c_peers.combine, call.c_peers.context = peers.is_first, combine, <void *>call
    with nogil:
        error = svmc_fit_svm(&call.c, &svm, &weights[0, 0], <svmc_svm_report *>&raw[0], &progress.c)
    call.check(error)
    return reports
