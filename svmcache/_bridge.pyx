"""What every binding shares: a checked view of a matrix, and one call's threads and Ctrl-C."""

import os

import numpy as np

from cpython.exc cimport PyErr_CheckSignals

ISA_NAMES = ("baseline", "avx2", "avx512")


cdef svmc_isa pick_isa() except *:
    name = os.environ.get("SVMCACHE_ISA") or ISA_NAMES[2]
    if name not in ISA_NAMES:
        raise ValueError(f"SVMCACHE_ISA is {name!r}; use one of {', '.join(ISA_NAMES)}.")
    return <svmc_isa><int>min(ISA_NAMES.index(name), <int>svmc_best_isa())


cdef svmc_isa isa = pick_isa()
ISA = ISA_NAMES[<int>isa]


cdef const void *address(array) except? NULL:
    cdef const unsigned char[::1] raw = array.reshape(-1).view(np.uint8)
    return &raw[0]


cdef class Matrix:
    """A float32 or float64 array, or a canonical CSR matrix, kept alive for C to read."""

    def __init__(self, X):
        dense = isinstance(X, np.ndarray)
        values = X if dense else X.data
        self.c.single = values.dtype == np.float32
        values = np.ascontiguousarray(values, np.float32 if self.c.single else np.float64)
        if not values.flags.aligned:
            values = values.copy()
        self.c.rows, self.c.columns = X.shape
        self.c.values = address(values)
        self.arrays = [values]
        if dense:
            return
        indptr = np.ascontiguousarray(X.indptr, np.int64)
        indices = np.ascontiguousarray(X.indices, np.int32)
        self.arrays += [indptr, indices]
        self.c.indptr = <const int64_t *>address(indptr)
        self.c.indices = <const int32_t *>address(indices)
        if len(indptr) != self.c.rows + 1 or not is_canonical(&self.c, min(len(values), len(indices))):
            raise ValueError("The sparse matrix is malformed: its indices do not fit its shape.")


cdef bint is_canonical(const svmc_matrix *matrix, int64_t stored) noexcept nogil:
    cdef int64_t row, at, start, end
    cdef bint disordered = False
    for row in range(matrix.rows):
        start, end = matrix.indptr[row], matrix.indptr[row + 1]
        if not 0 <= start <= end <= stored:
            return False
        if start < end and (matrix.indices[start] < 0 or matrix.indices[end - 1] >= matrix.columns):
            return False
        for at in range(start + 1, end):
            disordered |= matrix.indices[at] <= matrix.indices[at - 1]
    return not disordered


cdef int poll(void *context) noexcept with gil:
    cdef Call call = <Call>context
    try:
        PyErr_CheckSignals()
        if call.on_poll is not None:
            call.on_poll()
    except BaseException as exception:
        call.exception = exception
        return 1
    return 0


cdef class Call:
    """One call into C. `on_poll()` runs on the calling thread about every 20 ms."""

    def __init__(self, threads, on_poll=None):
        self.c.isa = isa
        self.c.threads = min(threads, 1 << 16)
        self.c.poll = poll
        self.c.context = <void *>self
        self.on_poll = on_poll

    cdef int check(self, svmc_error error) except -1:
        """Raise what stopped the call, if anything did."""
        if self.exception is not None:
            try:
                raise self.exception
            finally:
                self.exception = None
        if error != SVMC_OK:
            raise MemoryError(
                "svmcache ran out of memory. Lower cache_size or n_jobs, or pass fewer rows."
            )
        return 0
