# The binding of csrc/predict: decision values, votes and probabilities. It is a part of core.pyx.

from libc.math cimport fabs


cdef extern from "svmcache.h" nogil:
    ctypedef struct svmc_model:
        svmc_kernel kernel
        svmc_matrix vectors
        int64_t classes, lines
        const void *support
        const void *class_starts
        const void *coefficients
        const void *intercepts
        const void *weights
        const void *ranks
        bint for_kernel_values
    ctypedef struct svmc_predictor

    svmc_error svmc_predictor_create(const svmc_runtime *, const svmc_model *, svmc_predictor **)
    void svmc_predictor_free(svmc_predictor *)
    svmc_error svmc_decide(const svmc_runtime *, svmc_predictor *, const svmc_matrix *, double *)
    svmc_error svmc_kernel_values(const svmc_runtime *, svmc_predictor *, const svmc_matrix *, double *)
    svmc_error svmc_vote(const svmc_runtime *, svmc_predictor *, const svmc_matrix *, int32_t *)
    void svmc_linear_weights(const svmc_predictor *, int64_t, int64_t, double *)
    svmc_error svmc_fit_sigmoids(const svmc_runtime *, const double *, const int64_t *, int64_t,
                                 double, double *, double *)
    svmc_error svmc_couple(const svmc_runtime *, const double *, int64_t, int64_t, double *)


cdef class Predictor:
    """For a precomputed kernel, `vectors` is only a shape."""

    cdef svmc_predictor *c
    cdef svmc_model model
    cdef int64_t functions
    cdef list arrays

    def __init__(self, kernel, vectors, support, class_starts, coefficients, intercepts, ranks, weights,
                 for_kernel_values, threads):
        cdef Call call = Call(threads)
        cdef svmc_model *m = &self.model
        self.arrays = [None if type(vectors) is tuple else <Matrix?>vectors]
        if self.arrays[0] is None:
            m.vectors.rows, m.vectors.columns = vectors
        else:
            m.vectors = (<Matrix>self.arrays[0]).c
        m.kernel, m.classes, m.for_kernel_values = kernel_from(kernel), len(class_starts) - 1, for_kernel_values
        m.lines, self.functions = len(coefficients), len(intercepts)
        require(
            (self.arrays[0] is None) == (kernel.name == "precomputed")
            and support.shape == (m.vectors.rows,)
            and coefficients.shape == (m.lines, m.vectors.rows)
            and intercepts.shape == (svmc_functions(m.classes, m.lines),)
            and len(ranks) >= max(m.classes, 2)
            and (weights is None or weights.shape == (len(intercepts), m.vectors.columns)),
            "model's arrays",
        )
        m.support, m.ranks = hold(self.arrays, support, np.int32), hold(self.arrays, ranks, np.int32)
        m.class_starts = hold(self.arrays, class_starts, np.int64)
        m.coefficients = hold(self.arrays, coefficients, np.float64)
        m.intercepts = hold(self.arrays, intercepts, np.float64)
        m.weights = hold(self.arrays, weights, np.float64)
        with nogil:
            error = svmc_predictor_create(&call.c, m, &self.c)
        call.check(error)

    def __dealloc__(self):
        svmc_predictor_free(self.c)

    def decide(self, Matrix rows not None, threads):
        cdef Call call = Call(threads)
        result = np.empty((rows.c.rows, self.functions))
        cdef double[:, ::1] out = result
        with nogil:
            error = svmc_decide(&call.c, self.c, &rows.c, &out[0, 0])
        call.check(error)
        return result

    def kernel_values(self, Matrix rows, threads):
        """With `rows` None, the support vectors' own matrix."""
        cdef Call call = Call(threads)
        cdef const svmc_matrix *matrix = NULL if rows is None else &rows.c
        result = np.empty(((matrix if matrix else &self.model.vectors).rows, self.model.vectors.rows))
        cdef double[:, ::1] out = result
        with nogil:
            error = svmc_kernel_values(&call.c, self.c, matrix, &out[0, 0])
        call.check(error)
        return result

    def vote(self, Matrix rows not None, threads):
        cdef Call call = Call(threads)
        winners = np.empty(rows.c.rows, np.int32)
        cdef int32_t[::1] out = winners
        with nogil:
            error = svmc_vote(&call.c, self.c, &rows.c, &out[0])
        call.check(error)
        return winners

    def linear_weights(self, int64_t first, int64_t count):
        require(0 <= first <= first + count <= self.functions, "functions")
        weights = np.empty((count, self.model.vectors.columns))
        cdef double[:, ::1] out = weights
        with nogil:
            svmc_linear_weights(self.c, first, count, &out[0, 0])
        return weights


def one_vs_rest(const double[:, ::1] decisions not None, int64_t n_classes):
    """Each class's votes, plus its summed decisions squeezed below a third."""
    require(n_classes > 2 and decisions.shape[1] == svmc_functions(n_classes, 0), "pairs and classes")
    result = np.zeros((decisions.shape[0], n_classes))
    cdef double[:, ::1] scores = result
    cdef double[::1] sums = np.empty(n_classes)
    cdef int64_t row, first, second
    cdef const double *value = &decisions[0, 0]
    with nogil:
        for row in range(decisions.shape[0]):
            sums[:] = 0
            for first in range(n_classes):
                for second in range(first + 1, n_classes):
                    scores[row, first if value[0] >= 0 else second] += 1
                    sums[first] += value[0]
                    sums[second] -= value[0]
                    value += 1
                scores[row, first] += sums[first] / (3 * (fabs(sums[first]) + 1))
    return result


def fit_sigmoids(const double[::1] values not None, starts, double prior_rows, threads):
    cdef Call call = Call(threads)
    require(starts[0] == 0 and np.diff(starts).min() >= 0 and starts.max() <= values.shape[0], "pairs")
    cdef const int64_t[::1] ends = starts
    sigmoids = np.empty((2, (len(starts) - 1) // 2))
    cdef double[:, ::1] out = sigmoids
    with nogil:
        error = svmc_fit_sigmoids(&call.c, &values[0], &ends[0], out.shape[1], prior_rows,
                                  &out[0, 0], &out[1, 0])
    call.check(error)
    return sigmoids


def couple(const double[:, ::1] logits not None, int64_t n_classes, threads):
    cdef Call call = Call(threads)
    require(n_classes > 1 and logits.shape[1] == svmc_functions(n_classes, 0), "pairs and classes")
    probabilities = np.empty((logits.shape[0], n_classes))
    cdef double[:, ::1] out = probabilities
    with nogil:
        error = svmc_couple(&call.c, &logits[0, 0], logits.shape[0], n_classes, &out[0, 0])
    call.check(error)
    return probabilities
