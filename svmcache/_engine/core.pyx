"""The solver, and through prediction.pxi the predictor: arrays in, arrays out, the GIL released, no policy."""

from collections import namedtuple

import numpy as np

from cpython.exc cimport PyErr_CheckSignals
from libc.stdint cimport int8_t, int16_t, int32_t, int64_t
from libc.string cimport memcpy, memset

from svmcache._engine.bridge cimport Call, Matrix, hold, require
from svmcache._engine.bridge cimport svmc_error, svmc_matrix, svmc_runtime


cdef extern from "svmcache.h" nogil:
    enum: SVMC_USES_DEGREE, SVMC_USES_GAMMA, SVMC_USES_COEF0, SVMC_NO_NEGATIVES, SVMC_SUMS_SIZES
    enum: SVMC_MOST_PRIMAL_FEATURES
    ctypedef struct svmc_profile:
        int64_t nonzeros
        double shift, sum, squares
    ctypedef struct svmc_symmetry:
        double largest, asymmetry
    ctypedef struct svmc_kernel:
        int kind
        int64_t degree
        double gamma, coef0
        int (*evaluate)(void *, const int32_t *, int64_t, const int32_t *, int64_t, double *) noexcept nogil
        void *context
    ctypedef int svmc_formulation
    ctypedef struct svmc_settings:
        svmc_formulation formulation
        double C, nu, epsilon, tolerance
        int64_t max_steps
        double max_seconds, cache_bytes, cache_share
        int working_set_size
        bint shrinking, force_double
    ctypedef struct svmc_problems:
        svmc_matrix matrix
        const void *remote
        const void *helpers
        svmc_kernel kernel
        int64_t nonzeros, count, member_count
        const void *weights
        const double *targets
        const int32_t *members
        const int64_t *spans
        const svmc_matrix *starts
        const void *start_columns
        const int32_t *start_lines
        void *primal_weights
    ctypedef struct svmc_report:
        int64_t status, support_count, steps, cache_hits, cache_misses, kernel_evaluations, has_weights
        double intercept, objective, violation
    ctypedef struct svmc_progress:
        int64_t problems_done, steps, active_rows, cache_hits, cache_misses
        double violation, tolerance
    ctypedef struct svmc_support

    const char *svmc_kernel_name(int, int *)
    int64_t svmc_functions(int64_t, int64_t)
    svmc_error svmc_profile_matrix(const svmc_runtime *, const svmc_matrix *, svmc_profile *)
    svmc_error svmc_measure_symmetry(const svmc_runtime *, const svmc_matrix *, svmc_symmetry *)
    svmc_error svmc_fit(const svmc_runtime *, const svmc_problems *, const svmc_settings *,
                        svmc_progress *, svmc_report *, svmc_support **)
    void svmc_support_copy(const svmc_support *, int32_t *, double *)
    void svmc_support_free(svmc_support *)


cdef dict read_kernels():
    cdef int bits = 0
    kernels = {}
    while svmc_kernel_name(len(kernels), &bits):
        name = svmc_kernel_name(len(kernels), &bits).decode()
        kernels[name] = bits
    return kernels


cdef dict traits = read_kernels()
cdef dict uses = {"degree": SVMC_USES_DEGREE, "gamma": SVMC_USES_GAMMA, "coef0": SVMC_USES_COEF0}
# In C's order, each with the parameters that it reads.
KERNELS = {name: tuple([each for each in uses if traits[name] & uses[each]]) for name in traits}
NO_NEGATIVES = {name for name in traits if traits[name] & SVMC_NO_NEGATIVES}
SUM_SIZES = {name for name in traits if traits[name] & SVMC_SUMS_SIZES}
MOST_PRIMAL_FEATURES = SVMC_MOST_PRIMAL_FEATURES
# In the order of the enums in svmcache.h.
FORMULATIONS = ("c_svc", "nu_svc", "one_class", "epsilon_svr", "nu_svr")
STATUSES = ("converged", "max_iter", "max_time", "stalled", "precision_limit", "margin_collapsed",
            "overflow", "no_hard_margin")

cdef packed struct problem_record:
    double intercept, objective, violation
    int64_t n_iter
    int32_t support_count
    int8_t status

RECORD = np.dtype([("intercept", "f8"), ("objective", "f8"), ("violation", "f8"), ("n_iter", "i8"),
                   ("support_count", "i4"), ("status", "i1")])


def profile(Matrix matrix not None, threads):
    cdef Call call = Call(threads)
    cdef svmc_profile found
    with nogil:
        error = svmc_profile_matrix(&call.c, &matrix.c, &found)
    call.check(error)
    return found.nonzeros, found.shift, found.sum, found.squares


def symmetry(Matrix square not None, threads):
    cdef Call call = Call(threads)
    cdef svmc_symmetry found
    with nogil:
        error = svmc_measure_symmetry(&call.c, &square.c, &found)
    call.check(error)
    return found.largest, found.asymmetry


cdef svmc_kernel kernel_from(kernel) except *:
    return svmc_kernel(list(KERNELS).index(kernel.name), min(kernel.degree, 2**62), kernel.gamma,
                       kernel.coef0, NULL, NULL)


include "prediction.pxi"
include "shard.pxi"


cdef int ask_workers(void *context, svmc_request *request) noexcept with gil:
    cdef Solver solver = <Solver>context
    try:
        if solver.data.remote:
            return answer_request(solver.data.remote, request)
        return offer_request(solver.data.offer_sum, request)
    except BaseException as exception:
        solver.exception = solver.exception or exception  # the first is the cause of the others
        return 1


cdef int evaluate_block(void *context, const int32_t *rows, int64_t row_count, const int32_t *columns,
                        int64_t column_count, double *out) noexcept with gil:
    cdef Solver solver = <Solver>context
    cdef const double[:, ::1] block
    try:
        block = solver.data.block(np.array(<int32_t[:row_count]><int32_t *>rows),
                                  np.array(<int32_t[:column_count]><int32_t *>columns))
        require(block.shape[0] == row_count and block.shape[1] == column_count, "kernel's values")
    except BaseException as exception:
        solver.exception = exception
        return 1
    memcpy(out, &block[0, 0], row_count * column_count * sizeof(double))
    return 0


# Some problems' numbers and records; their coefficients, each with its line and row; any primal weights by
# number; and the counts of hits, misses and kernel values.
Solved = namedtuple("Solved", "numbers records lines rows values weights counts", module=__name__)


cdef class Solver(Call):
    """Solves the pairs of classes, or the targets, a batch at a time.

    `starts` says where each class of `members` is. The mask `wanted` marks the problems to solve; None is all.
    """

    cdef svmc_problems shared
    cdef svmc_settings settings
    cdef svmc_progress progress
    cdef svmc_remote remote
    cdef object data, watch
    cdef list arrays, parts
    cdef const int64_t[::1] starts
    cdef int64_t classes, lines, done, adopted, first, second  # the next pair
    cdef bint may_keep_weights
    cdef readonly object problems, primal_weights, wanted
    cdef readonly int64_t cache_hits, cache_misses, kernel_evaluations

    def __init__(self, data, settings, members, starts, start, may_keep_weights, wanted):
        Call.__init__(self, settings.threads)
        self.settings = svmc_settings(
            FORMULATIONS.index(settings.formulation), settings.C, settings.nu, settings.epsilon,
            settings.tol, min(settings.max_iter, 2**62), 0, settings.cache_bytes, settings.cache_share,
            min(settings.working_set_size, 2**30), settings.shrinking, settings.force_double)
        self.data, self.starts, self.may_keep_weights = data, starts, may_keep_weights
        self.classes, self.second, self.arrays, self.parts = len(starts) - 1, 1, [], []
        targets = None if data.targets is None else np.atleast_2d(data.targets.T)
        self.lines = max(self.classes - 1, 1) if targets is None else len(targets)
        require(self.lines < 2**15 and (targets is None or self.classes == 1), "classes and targets")
        self.problems = np.zeros(svmc_functions(self.classes, self.lines), RECORD)
        self.primal_weights = {}
        self.wanted = np.ones(len(self.problems), np.bool_) if wanted is None else wanted
        require(self.wanted.shape == self.problems.shape, "problems and their mask")
        cdef svmc_problems *p = &self.shared
        p.kernel, p.nonzeros, p.matrix.rows = kernel_from(data.kernel), data.nonzeros, len(data.weights)
        self.remote.answer, self.remote.context = ask_workers, <void *>self
        if data.offer_sum:
            p.helpers = &self.remote
        if data.remote:
            p.remote = &self.remote
        elif data.matrix is None:
            p.kernel.evaluate, p.kernel.context = evaluate_block, <void *>self
        else:
            p.matrix = (<Matrix?>data.matrix).c
        for by_row in (data.weights, None if targets is None else targets[0], start and start[1]):
            require(by_row is None or by_row.shape == (p.matrix.rows,), "rows, weights and targets")
        p.weights = hold(self.arrays, data.weights, np.float64)
        p.targets = <const double *>hold(self.arrays, targets, np.float64)
        p.members, p.member_count = <int32_t *>hold(self.arrays, members, np.int32), len(members)
        if start:
            self.arrays.append(matrix := Matrix(start[0]))
            p.starts, p.start_columns = &(<Matrix>matrix).c, hold(self.arrays, start[1], np.int32)

    def has_failed(self):
        return self.exception is not None

    def show_progress(self):
        done = self.done + self.adopted + self.progress.problems_done
        self.watch(dict(self.progress, problems_done=done))

    def solved(self):
        """What `adopt` takes."""
        numbers = np.flatnonzero(self.wanted)
        return Solved(numbers, self.problems[numbers], *map(np.concatenate, zip(*self.parts)), self.primal_weights,
                      (self.cache_hits, self.cache_misses, self.kernel_evaluations))

    def adopt(self, solved, watch):
        """Take some problems' solutions from another solver, before any `run`."""
        self.problems[solved.numbers], self.wanted[solved.numbers] = solved.records, False
        self.parts.append((solved.lines, solved.rows, solved.values))
        self.primal_weights.update(solved.weights)
        self.cache_hits += solved.counts[0]
        self.cache_misses += solved.counts[1]
        self.kernel_evaluations += solved.counts[2]
        self.adopted += len(solved.numbers)
        if watch:
            self.watch = watch
            self.show_progress()

    def run(self, int64_t end, double seconds, watch):
        """Solve the problems up to number `end`."""
        cdef problem_record[::1] records = self.problems
        require(self.done < end <= records.shape[0], "batch and problems")
        cdef int64_t[::1] numbers = np.empty(end - self.done, np.int64)
        cdef int64_t[::1] spans = np.empty(4 * numbers.shape[0], np.int64)
        cdef int32_t[::1] lines = np.empty(2 * numbers.shape[0], np.int32)
        cdef const unsigned char[::1] wanted = self.wanted.view(np.uint8)
        cdef svmc_problems p = self.shared
        cdef int64_t number, at, side, own, total = 0
        for number in range(self.done, end):
            for side in range(2):
                own = self.second if side else self.first
                spans[4 * p.count + 2 * side] = self.starts[own]
                spans[4 * p.count + 2 * side + 1] = self.starts[min(own + 1, self.classes)]
            lines[2 * p.count] = self.second - 1 if self.classes > 1 else number
            lines[2 * p.count + 1] = self.first if self.classes > 1 else number
            has_first = spans[4 * p.count] < spans[4 * p.count + 1]
            has_second = spans[4 * p.count + 2] < spans[4 * p.count + 3]
            # A class without weight loses every one of its pairs, by a constant.
            if wanted[number]:
                records[number].intercept = has_first - has_second
                numbers[p.count] = number
                p.count += has_first and (has_second or self.classes == 1)
            self.second += 1
            if self.classes == 1:
                self.second = 1
            elif self.second == self.classes:
                self.first, self.second = self.first + 1, self.first + 2
        if p.remote and p.count:
            remote = self.data.remote
            remote.prepare()
            require(remote.scales.shape == (3, p.matrix.rows), "rows and their scales")
            self.remote.layout = (<Layout?>remote.layout).c
            self.remote.scales = hold(self.arrays, remote.scales, np.float64)
        if p.targets:
            p.targets += self.done * p.matrix.rows
        weights = np.empty((p.count, p.matrix.columns)) if self.may_keep_weights else None
        p.spans, p.start_lines, p.primal_weights = &spans[0], &lines[0], hold([], weights, np.float64)
        cdef unsigned char[::1] room = np.zeros((p.count + 1) * sizeof(svmc_report), np.uint8)
        cdef svmc_report *reports = <svmc_report *>&room[0]
        cdef svmc_support *support = NULL
        cdef int32_t[::1] rows
        cdef double[::1] values
        self.settings.max_seconds, self.progress.problems_done = seconds, 0
        try:
            self.watch, self.on_poll = watch, watch and self.show_progress
            if self.data.remote:
                self.data.X.is_abandoned = self.has_failed
            with nogil:
                error = svmc_fit(&self.c, &p, &self.settings, &self.progress, reports, &support)
            self.check(error)
            for at in range(p.count):
                total += reports[at].support_count
            rows, values = np.empty(total, np.int32), np.empty(total)
            svmc_support_copy(support, &rows[0], &values[0])
        finally:
            self.on_poll = None
            if self.data.remote:
                self.data.X.is_abandoned = None
            svmc_support_free(support)

        cdef int16_t[::1] line_of = np.empty(total, np.int16)
        cdef svmc_report r
        total = 0
        for at in range(p.count):
            r = reports[at]
            records[numbers[at]] = problem_record(
                r.intercept, r.objective, r.violation, r.steps, r.support_count, r.status)
            self.cache_hits += r.cache_hits
            self.cache_misses += r.cache_misses
            self.kernel_evaluations += r.kernel_evaluations
            if r.has_weights:
                self.primal_weights[numbers[at]] = weights[at].copy()
            for number in range(total, total + r.support_count):
                line_of[number] = lines[2 * at + (values[number] < 0)]
            total += r.support_count
        self.parts.append((line_of, rows, values))
        if watch:
            self.adopted -= np.count_nonzero(~self.wanted[self.done : end])
            self.progress.problems_done = np.count_nonzero(self.problems["status"][self.done : end] == 0)
            self.show_progress()
        self.done = end

    def take_support(self):
        """Return the support rows, their count by class, and their coefficients in LIBSVM's layout."""
        cdef int32_t[::1] column_of = np.zeros(self.shared.matrix.rows, np.int32), rows
        cdef int16_t[::1] lines
        cdef double[::1] values
        cdef int64_t at, own, found = 0
        for lines, rows, values in self.parts:
            for at in range(rows.shape[0]):
                column_of[rows[at]] = 1
        members, by_class = np.empty(self.shared.member_count, np.int32), np.zeros(self.classes, np.int32)
        cdef int32_t[::1] support = members, counts = by_class
        for own in range(self.classes):
            for at in range(self.starts[own], self.starts[own + 1]):
                if column_of[self.shared.members[at]]:
                    support[found], column_of[self.shared.members[at]] = self.shared.members[at], found
                    found += 1
                    counts[own] += 1
        result = np.zeros((self.lines, found))
        cdef double[:, ::1] coefficients = result
        while self.parts:  # each is freed as its share of the result is filled
            lines, rows, values = self.parts.pop()
            for at in range(rows.shape[0]):
                coefficients[lines[at], column_of[rows[at]]] = values[at]
            PyErr_CheckSignals()
        return members[:found].copy(), by_class, result
