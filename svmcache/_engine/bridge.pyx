"""What every binding shares: a checked view of a matrix, and one call's threads and Ctrl-C."""

import os
from contextvars import ContextVar

import numpy as np

from cpython.exc cimport PyErr_CheckSignals

from svmcache._engine.rows import to_csr, to_scipy

# A threading.Event. Once it is set, calls made in this context raise KeyboardInterrupt. It brings
# Ctrl-C to threads other than the main one.
STOP = ContextVar("stop", default=None)

MALFORMED = "The sparse matrix is malformed: its indices do not fit its shape."
ISA_NAMES = ("baseline", "avx2", "avx512")


cdef svmc_isa pick_isa() except *:
    name = os.environ.get("SVMCACHE_ISA") or ISA_NAMES[2]
    if name not in ISA_NAMES:
        raise ValueError(f"SVMCACHE_ISA is {name!r}; use one of {', '.join(ISA_NAMES)}.")
    return <svmc_isa><int>min(ISA_NAMES.index(name), <int>svmc_best_isa())


cdef svmc_isa isa = pick_isa()
ISA = ISA_NAMES[<int>isa]


cdef void *hold(list arrays, array, dtype) except? NULL:
    """The address of `array` as C reads it, which lasts as long as `arrays` does."""
    if array is None:
        return NULL
    array = np.ascontiguousarray(array, dtype)
    arrays.append(array if array.flags.aligned else array.copy())
    cdef const unsigned char[::1] raw = arrays[len(arrays) - 1].reshape(-1).view(np.uint8)
    return <void *>&raw[0]


cdef int require(bint fits, str what) except -1:
    if not fits:
        raise ValueError(f"The {what} do not agree in shape or range.")
    return 0


cdef class Matrix:
    """A float32 or float64 array, or a canonical CSR matrix, kept alive for C to read."""

    def __init__(self, X):
        require(self.view(X) == SVMC_CSR_CANONICAL, "sparse matrix's indices")

    cdef int view(self, X) except -1:
        """Return how X is ordered, or raise if it is malformed."""
        dense = isinstance(X, np.ndarray)
        values, self.arrays = X if dense else X.data, []
        self.c.single = values.dtype == np.float32
        self.c.values = hold(self.arrays, values, np.float32 if self.c.single else np.float64)
        self.c.rows, self.c.columns = X.shape
        if dense:
            return SVMC_CSR_CANONICAL
        indices = X.indices if X.indices.itemsize <= 4 else X.indices.clip(-1, 2**31 - 1)
        self.c.indptr = <const int64_t *>hold(self.arrays, X.indptr, np.int64)
        self.c.indices = <const int32_t *>hold(self.arrays, indices, np.int32)
        form = SVMC_CSR_MALFORMED
        if X.indptr.shape == (self.c.rows + 1,):
            form = svmc_check_csr(&self.c, min(values.size, indices.size))
        if form == SVMC_CSR_MALFORMED:
            raise ValueError(MALFORMED)
        return form


def canonical(X):
    """A CSR matrix as a `Csr` whose rows have rising indices. X is never written to."""
    if (<Matrix>Matrix.__new__(Matrix)).view(X) != SVMC_CSR_CANONICAL:
        X = to_scipy(X).copy()
        X.sum_duplicates()
    return to_csr(X)


cdef int poll(void *context) noexcept with gil:
    cdef Call call = <Call>context
    try:
        PyErr_CheckSignals()
        if call.stop is not None and call.stop.is_set():
            raise KeyboardInterrupt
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
        self.on_poll, self.stop = on_poll, STOP.get()

    cdef int check(self, svmc_error error) except -1:
        """Raise what stopped the call, if anything did."""
        if self.exception is not None:
            try:
                raise self.exception
            finally:
                self.exception = None
        require(error != SVMC_BAD_ARGUMENT, "arrays")
        if error != SVMC_OK:
            raise MemoryError(
                "svmcache ran out of memory. Lower cache_size or n_jobs, or pass fewer rows."
            )
        return 0
