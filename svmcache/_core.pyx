"""The solver and the predictor: arrays in, arrays out, the GIL released, no policy.

Callers keep to the contracts in svmcache.h, since nothing here checks sizes.
"""

import numpy as np

from libc.string cimport memcpy

from svmcache._bridge cimport Call, Matrix

# In the order of the enums, and of svmc_report, in svmcache.h.
KERNELS = ("linear", "poly", "rbf", "sigmoid", "precomputed", "callable")
FORMULATIONS = ("c_svc", "nu_svc", "one_class", "epsilon_svr", "nu_svr")
STATUSES = ("converged", "max_iter", "max_time", "stalled", "precision_limit", "margin_collapsed",
            "overflow", "no_hard_margin")
REPORT = np.dtype(
    [(name, np.int64) for name in ("status", "support_count", "n_iter", "cache_hits",
                                   "cache_misses", "kernel_evaluations", "has_weights")]
    + [(name, np.float64) for name in ("intercept", "objective", "violation")]
)


def profile(Matrix matrix, threads):
    cdef Call call = Call(threads)
    cdef svmc_profile found
    with nogil:
        error = svmc_profile_matrix(&call.c, &matrix.c, &found)
    call.check(error)
    return found.nonzeros, found.shift, found.sum, found.squares


def symmetry(Matrix square, threads):
    cdef Call call = Call(threads)
    cdef svmc_symmetry found
    with nogil:
        error = svmc_measure_symmetry(&call.c, &square.c, &found)
    call.check(error)
    return found.largest, found.asymmetry


cdef svmc_kernel kernel_from(kernel) except *:
    return svmc_kernel(KERNELS.index(kernel["name"]), min(kernel["degree"], 2**62),
                       kernel["gamma"], kernel["coef0"], NULL, NULL)


cdef index_array(const int32_t *values, int64_t count):
    array = np.empty(count, np.int32)
    cdef int32_t[::1] view = array
    memcpy(&view[0], values, count * sizeof(int32_t))
    return array


cdef class Fit(Call):
    cdef svmc_progress progress
    cdef object blocks, watch

    def show_progress(self):
        self.watch(self.progress)


cdef int evaluate_block(void *context, const int32_t *rows, int64_t row_count, const int32_t *columns,
                        int64_t column_count, double *out) noexcept with gil:
    cdef Fit call = <Fit>context
    cdef const double[:, ::1] block
    try:
        block = call.blocks(index_array(rows, row_count), index_array(columns, column_count))
    except BaseException as exception:
        call.exception = exception
        return 1
    memcpy(out, &block[0, 0], row_count * column_count * sizeof(double))
    return 0


def fit(data, const double[::1] weights, const double[::1] targets, const int32_t[::1] members,
        const int64_t[:, ::1] spans, settings, Matrix starts=None, watch=None):
    """Return each problem's report, and all their support rows and coefficients in turn."""
    cdef Fit call = Fit(settings.threads)
    cdef svmc_settings chosen = svmc_settings(
        FORMULATIONS.index(settings.formulation), settings.C, settings.nu, settings.epsilon,
        settings.tol, min(settings.max_iter, 2**62), settings.max_time, settings.cache_bytes,
        settings.cache_share, min(settings.working_set_size, 2**30), settings.shrinking,
        settings.force_double)
    cdef svmc_problems problems
    problems.kernel = kernel_from(data.kernel)
    if data.matrix is None:
        problems.matrix = svmc_matrix(weights.shape[0], 0, NULL, False, NULL, NULL)
        problems.kernel.evaluate, problems.kernel.context = evaluate_block, <void *>call
        call.blocks = data.blocks
    else:
        problems.matrix = (<Matrix?>data.matrix).c
    problems.nonzeros = data.nonzeros
    problems.weights = &weights[0]
    problems.targets = NULL
    if targets is not None:
        problems.targets = &targets[0]
    problems.count, problems.members, problems.spans = spans.shape[0], &members[0], &spans[0, 0]
    problems.starts = NULL if starts is None else &starts.c
    problems.primal_weights = NULL

    reports = np.zeros(problems.count, REPORT)
    cdef unsigned char[::1] raw = reports.view(np.uint8)
    cdef svmc_report *filled = <svmc_report *>&raw[0]
    cdef svmc_support *support = NULL
    cdef int32_t[::1] row_view
    cdef double[::1] coefficient_view
    cdef int64_t total = 0, index
    try:
        if watch is not None:
            call.watch, call.on_poll = watch, call.show_progress
        with nogil:
            error = svmc_fit(&call.c, &problems, &chosen, &call.progress, filled, &support)
        call.check(error)
        for index in range(problems.count):
            total += filled[index].support_count
        row_view = rows = np.empty(total, np.int32)
        coefficient_view = coefficients = np.empty(total)
        svmc_support_copy(support, &row_view[0], &coefficient_view[0])
    finally:
        call.on_poll = None
        svmc_support_free(support)
    return reports, rows, coefficients


cdef class Predictor:
    cdef svmc_predictor *c
    cdef object arrays
    cdef int64_t features

    def __init__(self, kernel, Matrix vectors, const int32_t[::1] support,
                 const int64_t[::1] class_starts, const double[:, ::1] coefficients, threads):
        cdef Call call = Call(threads)
        cdef svmc_model model = svmc_model(kernel_from(kernel), vectors.c, &support[0],
                                           class_starts.shape[0] - 1, &class_starts[0],
                                           &coefficients[0, 0], NULL)
        self.arrays = vectors, support, class_starts, coefficients
        self.features = vectors.c.columns
        with nogil:
            error = svmc_predictor_create(&call.c, &model, &self.c)
        call.check(error)

    def __dealloc__(self):
        svmc_predictor_free(self.c)

    def decide(self, Matrix rows, const double[::1] intercepts, threads):
        cdef Call call = Call(threads)
        decisions = np.empty((rows.c.rows, intercepts.shape[0]))
        cdef double[:, ::1] view = decisions
        with nogil:
            error = svmc_decide(&call.c, self.c, &intercepts[0], &rows.c, &view[0, 0])
        call.check(error)
        return decisions

    def vote(self, Matrix rows, const double[::1] intercepts, threads):
        cdef Call call = Call(threads)
        winners = np.empty(rows.c.rows, np.int32)
        cdef int32_t[::1] view = winners
        with nogil:
            error = svmc_vote(&call.c, self.c, &intercepts[0], &rows.c, &view[0])
        call.check(error)
        return winners

    def linear_weights(self, int64_t first, int64_t count):
        weights = np.empty((count, self.features))
        cdef double[:, ::1] view = weights
        with nogil:
            svmc_linear_weights(self.c, first, count, &view[0, 0])
        return weights


def fit_sigmoids(const double[::1] values, const int64_t[::1] starts, threads):
    cdef Call call = Call(threads)
    sigmoids = np.empty((2, starts.shape[0] // 2))
    cdef double[:, ::1] view = sigmoids
    with nogil:
        error = svmc_fit_sigmoids(&call.c, &values[0], &starts[0], view.shape[1], &view[0, 0], &view[1, 0])
    call.check(error)
    return sigmoids


def couple(const double[:, ::1] logits, int64_t n_classes, threads):
    cdef Call call = Call(threads)
    probabilities = np.empty((logits.shape[0], n_classes))
    cdef double[:, ::1] view = probabilities
    with nogil:
        error = svmc_couple(&call.c, &logits[0, 0], logits.shape[0], n_classes, &view[0, 0])
    call.check(error)
    return probabilities
