from libc.stdint cimport int32_t, int64_t


cdef extern from "runtime.h" nogil:
    ctypedef enum svmc_error:
        SVMC_OK, SVMC_NO_MEMORY, SVMC_INTERRUPTED, SVMC_BAD_ARGUMENT
    ctypedef enum svmc_isa:
        SVMC_BASELINE, SVMC_AVX2, SVMC_AVX512
    svmc_isa svmc_best_isa()
    ctypedef struct svmc_runtime:
        svmc_isa isa
        int threads
        int (*poll)(void *context) noexcept nogil
        void *context
    ctypedef struct svmc_matrix:
        int64_t rows, columns
        const void *values
        bint single
        const int64_t *indptr
        const int32_t *indices
    enum: SVMC_CSR_CANONICAL, SVMC_CSR_MALFORMED
    int svmc_check_csr(const svmc_matrix *, int64_t)


cdef class Matrix:
    cdef svmc_matrix c
    cdef object arrays
    cdef int view(self, X) except -1


cdef class Call:
    cdef svmc_runtime c
    cdef object on_poll, exception, stop
    cdef int check(self, svmc_error error) except -1


cdef void *hold(list arrays, array, dtype) except? NULL
cdef int require(bint fits, str what) except -1
