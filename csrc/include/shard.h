/* One kernel fit on rows that several processes hold. The coordinator calls svmc_fit with an
 * svmc_remote in place of the rows. The workers answer its requests with the functions below. */
#pragma once

#include "svmcache.h"

/* ---- The coordinator ---- */

typedef enum {
    /* sums[c] += the sum over the terms of weight * K(row, columns[c]) */
    SVMC_ADD_TERMS,
    /* The rest are about the active rows of one kernel matrix, which are the `columns`. */
    SVMC_LOAD_ACTIVE, /* Take them, with their gradient in `sums`, and their offsets. */
    SVMC_BLOCK,       /* Write the kernel values among those at `positions`. */
    /* Add the terms to the gradient, and take new offsets at `positions`. Write the gradient of the
     * latest block, of SVMC_SAMPLED_ROWS evenly spaced rows and of the best candidates, and NaN for
     * the others. A candidate has a large gradient + offsets[2g], or a small one + offsets[2g + 1].
     */
    SVMC_UPDATE,
    SVMC_FETCH_GRADIENT, /* Write all of it. */
} svmc_request_kind;

enum { SVMC_SAMPLED_ROWS = 256 };

typedef struct {
    svmc_request_kind kind;
    const void *owner; /* tells the kernel matrices of a fit apart */
    bool single;       /* the kernel values are float32 */
    int64_t column_count, term_count, position_count;
    const int32_t *columns, *rows, *positions;
    double *sums;
    const double *weights;
    const bool *recurs;       /* by term: worth caching */
    int64_t mirrored;         /* so many first terms are also the first columns */
    double seconds;           /* after which SVMC_ADD_TERMS may give up, and set `is_late` */
    const double *offsets[4]; /* two for each group, and then NULL */
    double cache_bytes;       /* on each worker */
    bool collapses;           /* a linear kernel's terms are summed into a weight vector first */
    void *block;
    int64_t stride;
    bool is_late;
    int64_t hits, misses, evaluations; /* to add to */
} svmc_request;

/* How every process packs rows: as suits one sample of them all. */
typedef struct svmc_layout svmc_layout;

struct svmc_remote {
    const svmc_layout *layout;
    const double *scales; /* what svmc_row_scales gives, for all the rows */
    /* Any thread of the fit may call this, and several at once. Non-zero interrupts. */
    int (*answer)(void *context, svmc_request *request);
    void *context;
};

/* ---- Every process ---- */

/* The sample must hold the rows of the largest and of the smallest positive norm. `may_shift` lets
 * a linear kernel be centred, and the caller must then take that out of the intercepts. */
svmc_error svmc_layout_create(const svmc_runtime *runtime, const svmc_matrix *sample,
                              int64_t all_rows, const svmc_kernel *kernel, bool may_shift,
                              svmc_layout **made);
const double *svmc_layout_centre(const svmc_layout *layout);
void svmc_layout_free(svmc_layout *layout);
/* Fills 3 x rows scales, of which the first are the norms, and says whether the rows can be
 * multiplied as integers. */
svmc_error svmc_row_scales(const svmc_runtime *runtime, const svmc_layout *layout,
                           const svmc_matrix *rows, double *scales, bool *integral);

/* Some rows as columns of the kernel matrix. It keeps pointers to the layout and the rows. One
 * thread at a time may use it, and after a failure it may only be freed. */
typedef struct svmc_columns svmc_columns;

typedef struct {
    bool single, collapses;
    bool integral; /* all rows are, in every process */
    int64_t keys;  /* every term's key is below this */
    double cache_bytes;
} svmc_column_settings;

svmc_error svmc_columns_create(const svmc_runtime *runtime, const svmc_layout *layout,
                               const svmc_matrix *rows, const svmc_column_settings *settings,
                               svmc_columns **made);
void svmc_columns_free(svmc_columns *columns);
/* Answers SVMC_ADD_TERMS or, through the cache, the sums of SVMC_UPDATE, for all the columns. The
 * request's `rows` are the keys of the rows of `terms`. */
svmc_error svmc_columns_add(const svmc_runtime *runtime, svmc_columns *columns,
                            const svmc_matrix *terms, svmc_request *request);
/* Writes the columns' kernel values among themselves. Lines have room for a multiple of 16. */
svmc_error svmc_columns_block(const svmc_runtime *runtime, svmc_columns *columns, void *block,
                              int64_t stride);
/* Keeps the columns at these rising positions, and their part of the cache. */
svmc_error svmc_columns_keep(const svmc_runtime *runtime, svmc_columns *columns,
                             const int32_t *positions, int64_t count);

/* ---- Helpers ---- */

/* A fit that has its rows may be given `helpers`, of which it uses only `answer` and `context`. It
 * offers them each large SVMC_ADD_TERMS, and does it itself if they count no `evaluations`.
 *
 * This answers such a request, or some columns of it. The layout's sample must be all of the fit's
 * rows, and must still exist. */
svmc_error svmc_add_terms(const svmc_runtime *runtime, const svmc_layout *layout,
                          svmc_request *request);
