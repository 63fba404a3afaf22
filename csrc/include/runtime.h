/* What every call into C shares: how it may run, how it can fail, and the matrix it reads. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* Why a call failed. A failed call leaks nothing and its outputs mean nothing. */
typedef enum { SVMC_OK, SVMC_NO_MEMORY, SVMC_INTERRUPTED, SVMC_BAD_ARGUMENT } svmc_error;

typedef enum { SVMC_BASELINE, SVMC_AVX2, SVMC_AVX512 } svmc_isa;

/* The widest instruction set that this processor and this build both have. */
svmc_isa svmc_best_isa(void);

typedef struct {
    svmc_isa isa;
    int threads;
    /* Called on the calling thread about every 20 ms; non-zero interrupts. May be NULL. */
    int (*poll)(void *context);
    void *context;
} svmc_runtime;

/* Row-major when `indptr` is NULL, else CSR with sorted, distinct indices in each row. */
typedef struct {
    int64_t rows, columns;
    const void *values;
    bool single; /* `values` are float, not double */
    const int64_t *indptr;
    const int32_t *indices;
} svmc_matrix;

typedef enum { SVMC_CSR_CANONICAL, SVMC_CSR_UNSORTED, SVMC_CSR_MALFORMED } svmc_csr_form;

/* Whether a CSR matrix, with `stored` values and indices, may be passed to the other functions. */
svmc_csr_form svmc_check_csr(const svmc_matrix *matrix, int64_t stored);
