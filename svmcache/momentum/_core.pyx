"""The binding of csrc/linear/momentum: arrays in, arrays out, the GIL released."""

import numpy as np

from libc.stdint cimport int64_t, uint64_t

from svmcache._engine.bridge cimport Call, Matrix, require, svmc_error, svmc_matrix, svmc_runtime


cdef extern from "linear.h" nogil:
    ctypedef struct svmc_loss:
        bint regression, squared
        double epsilon, smoothing
    ctypedef struct svmc_example:
        pass
    ctypedef struct svmc_linear_problem:
        svmc_matrix X
        const svmc_example *examples
        const double *center
        svmc_loss loss
        const double *preconditioner
    ctypedef struct svmc_schedule:
        double first, delay, power, pull
        bint by_updates
    ctypedef struct svmc_descent:
        double alpha, beta, s
        svmc_schedule coef_steps, intercept_steps
        int64_t features
        double average_power, score_limit
        bint shuffle
        uint64_t seed
    ctypedef struct svmc_learner:
        double positive
        double *iterate
        double *velocity
        double *average
        int64_t *updates
        double loss
        bint diverged
    svmc_error svmc_run_epochs(
        const svmc_runtime *, const svmc_linear_problem *, const svmc_descent *, svmc_learner *,
        int64_t count, int64_t steps, int64_t epochs)
    svmc_error svmc_total_losses(
        const svmc_runtime *, const svmc_linear_problem *, const double *models,
        const double *positives, int64_t count, double *totals)
    svmc_error svmc_measure_rows(
        const svmc_runtime *, const svmc_matrix *, const double *center,
        const double *preconditioner, double *along_center, double *squares)


cdef str SHAPES = "rows, labels and model"


cdef int require_values(Matrix X) except -1:
    if not (0 < X.c.rows < 2**31 and X.c.columns > 0):
        raise ValueError(
            f"X has shape {(X.c.rows, X.c.columns)}; it needs a feature, and 1 to 2**31 - 1 rows."
        )
    return 0


cdef const double *by_column(const double[::1] values, Matrix X) except? NULL:
    if values is None:
        return NULL
    require(values.shape[0] == X.c.columns, SHAPES)
    return &values[0]


def measure_rows(Call call not None, Matrix X not None, const double[::1] center not None,
                 const double[::1] preconditioner):
    """Return each row's dot product with `center`, and with itself times the preconditioner."""
    require_values(X)
    cdef const double *c_center = by_column(center, X)
    cdef const double *scales = by_column(preconditioner, X)
    result = np.empty((2, X.c.rows))
    cdef double[:, ::1] out = result
    with nogil:
        error = svmc_measure_rows(&call.c, &X.c, c_center, scales, &out[0, 0], &out[1, 0])
    call.check(error)
    return result


cdef class LinearProblem:
    """Rows and a loss. Each field of `svmc_example` comes by row, or as one number for all."""

    cdef svmc_linear_problem c
    cdef object arrays

    def __init__(self, Matrix X not None, labels, weights, const double[::1] center not None,
                 bint regression, bint squared, double epsilon,
                 const double[::1] preconditioner=None, along_center=0, extra_squares=0):
        require_values(X)
        fields = np.empty((X.c.rows, 4))
        for at, field in enumerate((labels, weights, along_center, extra_squares)):
            fields[:, at] = field
        cdef const double[:, ::1] examples = fields
        self.arrays = X, fields, center, preconditioner
        self.c.X = X.c
        self.c.examples = <const svmc_example *>&examples[0, 0]
        self.c.center, self.c.preconditioner = by_column(center, X), by_column(preconditioner, X)
        self.c.loss = svmc_loss(regression, squared, epsilon, 0)

    def run_epochs(self, Call call, descent, double[:, :, ::1] state, int64_t[::1] updates,
                   const double[::1] positives, const int64_t[::1] chosen, int64_t steps,
                   int64_t epochs):
        """Train the `chosen` models in place. Return the sum of the losses that their steps met,
        or raise FloatingPointError if one diverged.

        `state` holds iterates, velocities and averages: shape (3, models, columns + 1).
        """
        require(state.shape[0] == 3 and state.shape[1] == positives.shape[0] == updates.shape[0], SHAPES)
        require(state.shape[1] > 0, SHAPES)
        require(state.shape[2] == self.c.X.columns + 1 <= descent.features + 1 and steps >= 0, SHAPES)
        cdef svmc_descent settings = dict(
            descent._asdict(),
            coef_steps=descent.coef_steps._asdict(),
            intercept_steps=descent.intercept_steps._asdict(),
        )
        cdef int64_t at, model, count = chosen.shape[0]
        cdef double[::1] room = np.empty(count * sizeof(svmc_learner) // sizeof(double) + 1)
        cdef svmc_learner *learners = <svmc_learner *>&room[0]
        for at in range(count):
            model = chosen[at]
            require(0 <= model < state.shape[1], SHAPES)
            learners[at] = svmc_learner(
                positives[model], &state[0, model, 0], &state[1, model, 0], &state[2, model, 0],
                &updates[model], 0, False,
            )
        with nogil:
            error = svmc_run_epochs(&call.c, &self.c, &settings, learners, count, steps, epochs)
        call.check(error)
        if any([learners[at].diverged for at in range(count)]):
            raise FloatingPointError(f"SGD diverged at a step size of {descent.coef_steps.first:g}.")
        return sum([learners[at].loss for at in range(count)])

    def total_losses(self, Call call, const double[:, ::1] models, const double[::1] positives):
        """Return each model's weighted sum of losses."""
        require(models.shape[0] == positives.shape[0] and models.shape[1] == self.c.X.columns + 1, SHAPES)
        result = np.empty(models.shape[0])
        cdef double[::1] totals = result
        with nogil:
            error = svmc_total_losses(
                &call.c, &self.c, &models[0, 0], &positives[0], models.shape[0], &totals[0]
            )
        call.check(error)
        return result
