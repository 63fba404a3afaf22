"""The binding of csrc/structured: arrays in, arrays out, the GIL released, no policy."""

import numpy as np

from libc.stdint cimport int32_t, int64_t, uint8_t, uint64_t
from libc.string cimport memset

from svmcache._engine.bridge cimport Call, Matrix, hold, require
from svmcache._engine.bridge cimport svmc_error, svmc_matrix, svmc_runtime


cdef extern from "structured.h" nogil:
    enum: SVMC_SPARE_WEIGHTS, SVMC_ALWAYS_ENUMERATED, SVMC_MOST_ENUMERATED
    ctypedef enum svmc_task_kind:
        SVMC_CHAIN, SVMC_LABEL_SET, SVMC_LABEL_TREE, SVMC_PROGRAM
    ctypedef struct svmc_task:
        svmc_task_kind kind
        svmc_matrix rows
        int64_t examples, width
        const int64_t *offsets
        const int32_t *gold
        const double *loss
        int (*solve)(void *, int64_t, const double *, int64_t, int32_t *) noexcept nogil
        void *context
        const int32_t *edges
        int64_t n_edges
    ctypedef struct svmc_weights:
        double *features
        double *constants
    ctypedef struct svmc_feasible_sets:
        int64_t count
        const int64_t *of_example
        const int64_t *capacity
        const int64_t *offsets
        const int32_t *leader
        const uint8_t *required
        svmc_matrix by_variable
        const double *lower
        const double *upper
    ctypedef struct svmc_tally:
        int64_t solver_calls, cache_hits, guesses, mistakes, steps, misses
        double dual
    ctypedef struct svmc_pass:
        const int64_t *order
        int64_t count
        double epsilon
    ctypedef struct svmc_subset:
        bint found
        uint64_t mask
    ctypedef struct svmc_trainer
    svmc_error svmc_best_subset(const double *, int64_t, svmc_subset *, const svmc_runtime *)
    svmc_error svmc_decode(const svmc_task *, svmc_weights, int32_t *, const svmc_runtime *)
    svmc_trainer *svmc_trainer_open(
        const svmc_task *, svmc_weights, const svmc_feasible_sets *, const svmc_runtime *
    )
    void svmc_trainer_close(svmc_trainer *)
    svmc_tally svmc_trainer_tally(const svmc_trainer *)
    svmc_error svmc_svm_infer(svmc_trainer *, svmc_pass, double, int64_t, bint, double *, double *)
    svmc_error svmc_svm_sweep(svmc_trainer *, svmc_pass, double, double *)
    svmc_error svmc_perceptron_epoch(svmc_trainer *, svmc_pass, svmc_weights)


CHAIN, LABEL_SET, LABEL_TREE, PROGRAM = SVMC_CHAIN, SVMC_LABEL_SET, SVMC_LABEL_TREE, SVMC_PROGRAM
ALWAYS_ENUMERATED = SVMC_ALWAYS_ENUMERATED


cdef bint within(array, int64_t count, int64_t end) except -1:
    """Whether it holds `count` indices below `end`."""
    return np.shape(array) == (count,) and (not count or 0 <= np.min(array) <= np.max(array) < end)


cdef int check_task(const svmc_task *task, int64_t n_constants) except -1:
    cdef int64_t example, parts, width = task.width
    cdef bint fits = width > 0 and task.rows.columns > 0 and task.offsets[0] == 0
    cdef bint is_set = task.kind in (SVMC_LABEL_SET, SVMC_LABEL_TREE)
    for example in range(task.examples):
        parts = task.offsets[example + 1] - task.offsets[example]
        fits &= parts == width if is_set else parts >= 0
    if is_set:
        fits &= task.rows.rows == task.examples
        if task.kind == SVMC_LABEL_TREE:
            fits &= n_constants == width + task.n_edges and task.solve == NULL
        else:
            fits &= n_constants == width * (width + 1) // 2
            fits &= width <= SVMC_ALWAYS_ENUMERATED or task.solve != NULL
    else:
        fits &= task.rows.rows == task.offsets[task.examples]
        if task.kind == SVMC_CHAIN:
            fits &= n_constants == (width + 1) * (width + 1) + width
        else:
            fits &= width == 1 and task.solve != NULL
    return require(fits, "examples and weights")


cdef int check_sets(sets, task) except -1:
    sizes = np.diff(sets.offsets)
    count, total, examples = len(sizes), sizes.sum(), len(task.offsets) - 1
    variables = task.n_constants if task.kind == LABEL_SET else np.diff(task.offsets)
    require(
        task.solve is not None
        and len(sets.capacity) == count
        and within(sets.of_example, examples, count)
        and (sizes[sets.of_example] == variables).all()
        and sets.offsets[0] == 0
        and np.min(sets.capacity) > 0
        and len(sets.required) == total
        and within(sets.leader, total, total)
        and (sets.leader < sizes.repeat(sizes)).all(),
        "feasible sets and examples",
    )
    if sets.by_variable is not None:
        require(
            sets.by_variable.shape == (total, len(sets.lower)) == (total, len(sets.upper)),
            "constraints and their limits",
        )
    return 0


cdef class Binding:
    """A task as C sees it, and the owner of every array that C is given."""

    cdef svmc_task c
    cdef Call call
    cdef object task
    cdef list arrays

    def __init__(self, task, threads, on_poll=None):
        cdef Matrix rows = Matrix(task.rows.astype(np.float64, copy=False))
        self.task, self.arrays, self.call = task, [rows], Call(threads, on_poll)
        self.c.kind, self.c.rows, self.c.width = task.kind, rows.c, task.width
        self.c.examples = len(task.offsets) - 1
        require(self.c.examples >= 0, "examples and offsets")
        self.c.offsets = <const int64_t *>hold(self.arrays, task.offsets, np.int64)
        self.c.gold = <const int32_t *>hold(self.arrays, task.gold, np.int32)
        self.c.loss = <const double *>hold(self.arrays, task.loss, np.float64)
        if task.solve is not None:
            self.c.solve, self.c.context = call_solver, <void *>self
        if task.kind == LABEL_TREE:
            self.c.n_edges = len(task.edges)
            require(within(task.edges.ravel(), 2 * self.c.n_edges, task.width), "labels and pairs")
            self.c.edges = <const int32_t *>hold(self.arrays, task.edges, np.int32)
        check_task(&self.c, task.n_constants)

    cdef tuple lay_out(self, features, constants, svmc_weights *weights):
        """Point C at the weights, and return the arrays that it sees in their place."""
        dense = self.c.rows.indptr == NULL
        features = np.require(features, np.float64, ["C" if dense else "F", "A"])
        padded = np.concatenate([constants, np.zeros(SVMC_SPARE_WEIGHTS)])
        weights.features = <double *>hold(self.arrays, features if dense else features.T, np.float64)
        weights.constants = <double *>hold(self.arrays, padded, np.float64)
        return features, padded[: len(constants)]

    cdef tuple zeros(self, svmc_weights *weights):
        order = "C" if self.c.rows.indptr == NULL else "F"
        features = np.zeros((self.c.width, self.c.rows.columns), order=order)
        return self.lay_out(features, np.zeros(self.task.n_constants), weights)


cdef int call_solver(
    void *context, int64_t example, const double *coefficients, int64_t variables, int32_t *structure
) noexcept with gil:
    cdef Binding binding = <Binding>context
    cdef const int32_t[::1] answer
    cdef int64_t part, parts = binding.c.offsets[example + 1] - binding.c.offsets[example]
    try:
        posed = np.array(<double[:variables]><double *>coefficients) if variables else np.zeros(0)
        answer = binding.task.solve(example, posed)
        require(answer is not None and answer.shape[0] >= parts, "solver's answer and its example")
        for part in range(parts):
            structure[part] = answer[part]
    except BaseException as exception:
        binding.call.exception = exception
        return 1
    return 0


def decode(task, features, constants, threads):
    """Return the best structures, end to end."""
    expected = (task.width, task.rows.shape[1]), (task.n_constants,)
    if not task.width or (features.shape, constants.shape) != expected:
        raise ValueError("The model's weights do not fit each other or the examples.")
    cdef Binding binding = Binding(task, threads)
    cdef svmc_weights weights
    cdef svmc_error error
    binding.lay_out(features, constants, &weights)
    structures = np.empty(binding.c.offsets[binding.c.examples], np.int32)
    cdef int32_t *out = <int32_t *>hold(binding.arrays, structures, np.int32)
    with nogil:
        error = svmc_decode(&binding.c, weights, out, &binding.call.c)
    binding.call.check(error)
    return structures


def best_subset(const double[::1] coefficients not None, int64_t width):
    """Return the best labels under label and pair scores, or None if enumeration gives up."""
    require(width > 0 and coefficients.shape[0] == width * (width + 1) // 2, "labels and scores")
    if width > SVMC_MOST_ENUMERATED:
        return None
    cdef Call call = Call(1)
    cdef svmc_subset best
    cdef svmc_error error
    with nogil:
        error = svmc_best_subset(&coefficients[0], width, &best, &call.c)
    call.check(error)
    return np.array([best.mask >> at & 1 for at in range(width)], np.int32) if best.found else None


cdef svmc_pass as_pass(const int64_t[::1] order, int64_t examples, double epsilon) except *:
    cdef int64_t at
    for at in range(order.shape[0]):
        require(0 <= order[at] < examples, "order and examples")
    return svmc_pass(&order[0], order.shape[0], epsilon)


cdef class Trainer(Binding):
    """The state of one fit. `sets` describes the cache, or is None."""

    cdef svmc_trainer *trainer
    cdef svmc_weights c_lag
    cdef readonly tuple weights, lag

    def __init__(self, task, sets, on_poll):
        cdef svmc_weights weights
        cdef svmc_feasible_sets c_sets
        cdef svmc_feasible_sets *chosen = NULL
        Binding.__init__(self, task, 1, on_poll)
        parts = self.c.offsets[self.c.examples]
        require(
            within(task.gold, parts, task.width if task.kind == CHAIN else 2)
            and (task.kind != PROGRAM or np.shape(task.loss) == (parts,)),
            "examples and outputs",
        )
        self.weights = self.zeros(&weights)
        if task.forbidden is not None:
            self.weights[1][np.flatnonzero(task.forbidden)] = -np.inf
        if sets is not None:
            check_sets(sets, task)
            memset(&c_sets, 0, sizeof(c_sets))
            chosen, c_sets.count = &c_sets, len(sets.capacity)
            c_sets.of_example = <const int64_t *>hold(self.arrays, sets.of_example, np.int64)
            c_sets.capacity = <const int64_t *>hold(self.arrays, sets.capacity, np.int64)
            c_sets.offsets = <const int64_t *>hold(self.arrays, sets.offsets, np.int64)
            c_sets.leader = <const int32_t *>hold(self.arrays, sets.leader, np.int32)
            c_sets.required = <const uint8_t *>hold(self.arrays, sets.required, np.uint8)
            if sets.by_variable is not None:
                self.arrays.append(by_variable := Matrix(sets.by_variable))
                c_sets.by_variable = (<Matrix>by_variable).c
                c_sets.lower = <const double *>hold(self.arrays, sets.lower, np.float64)
                c_sets.upper = <const double *>hold(self.arrays, sets.upper, np.float64)
        self.trainer = svmc_trainer_open(&self.c, weights, chosen, &self.call.c)
        if self.trainer == NULL:
            raise MemoryError("svmcache ran out of memory. Lower cache_size, or pass fewer examples.")

    def __dealloc__(self):
        svmc_trainer_close(self.trainer)

    @property
    def tally(self):
        return svmc_trainer_tally(self.trainer)

    def infer(
        self, order, double epsilon, double C, int64_t patience, bint frozen,
        double[::1] low, double[::1] high,
    ):
        require(low.shape[0] == high.shape[0] == self.c.examples, "gaps and examples")
        cdef svmc_pass visit = as_pass(order, self.c.examples, epsilon)
        cdef svmc_error error
        with nogil:
            error = svmc_svm_infer(self.trainer, visit, C, patience, frozen, &low[0], &high[0])
        self.call.check(error)

    def sweep(self, order, double C, double[::1] gaps):
        require(gaps.shape[0] == self.c.examples, "gaps and examples")
        cdef svmc_pass visit = as_pass(order, self.c.examples, 0)
        cdef svmc_error error
        with nogil:
            error = svmc_svm_sweep(self.trainer, visit, C, &gaps[0])
        self.call.check(error)

    def perceptron_epoch(self, order, double epsilon):
        cdef svmc_pass visit = as_pass(order, self.c.examples, epsilon)
        cdef svmc_error error
        if self.lag is None:
            self.lag = self.zeros(&self.c_lag)
        with nogil:
            error = svmc_perceptron_epoch(self.trainer, visit, self.c_lag)
        self.call.check(error)
