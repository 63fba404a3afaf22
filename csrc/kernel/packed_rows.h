/* Rows as the tiles see them: centred where the kernel allows, scaled by gamma, dense or sparse. */
#pragma once

#include "base/matrix.h"
#include "base/pool.h"
#include "kernel/table.h"

/* Below this, no product of two packed rows overflows float32. */
#define LARGEST_SINGLE_NORM 1e12

/* Chosen from the values of the training rows or support vectors, never from their container or
 * from the rows to predict. */
typedef struct {
    svmc_kernel kernel;
    inner_loop inner; /* these three are from the table of kernels */
    feature_term term;
    int flags;
    int64_t features;
    bool sparse;
    bool subtracts; /* a distance on rows so far out that |x|^2 + |z|^2 - 2 x.z cancels even in
                       float64 */
    bool suits_single;
    /* Sparse rows of 0 and 1, or dense ones on a lattice such as pixels. `scale` then makes their
     * values whole numbers, and each dot product is multiplied by `product_scale`, which is
     * otherwise 1. Such products are exact in float64, however they are computed. */
    bool integral;
    double product_scale;
    double *centre, scale; /* a packed row is (row - centre) * scale */
    int32_t *centred;      /* sparse: the columns whose centre is not zero */
    int64_t centred_count;
    double mean_terms; /* values in a typical packed row */

    /* A panel has a dense line for each frequent feature, and an inverted index of the rare rest.
     */
    int64_t lines;
    int32_t *line_of; /* sparse: by feature, or -1 */
    int strip;        /* packed rows in a panel */
    double cost[2];   /* cycles for a kernel value in float64, and in float32 */
    double reading;   /* see reading_cost */
} layout;

typedef struct {
    const layout *layout;
    svmc_matrix matrix;
    const svmc_remote *remote;  /* if not NULL, the values are elsewhere: see remote.h */
    const svmc_remote *helpers; /* if not NULL, they are offered large sums: see shard.h */
    pool *threads;              /* of the call that placed them */
    double *norms;              /* see feature_term; for a precomputed kernel, the diagonal */
    double *magnitudes; /* rounding typically moves K(x, z) by svmc_typical_roundoff times those of
                           x and z */
    double *error_scales;  /* see unit_roundoff */
    bool rows_are_columns; /* a precomputed kernel: matrix[column][source], not the reverse */
    /* Sparse layouts only. A row has its frequent features in order, then its rare ones in order.
     */
    int64_t *indptr, *rare_starts;
    int32_t *indices;
    double *values;
    bool integral;    /* these rows fit their integral layout */
    bool as_integers; /* see svmc_use_integers */
} packed_rows;

/* A slice of products of such values fits 32 bits. A value this near to a whole number is one. */
#define LARGEST_INTEGRAL 2047
#define LATTICE_ROUNDING 0x1p-38

static inline bool is_precomputed(const layout *f)
{
    return f->inner == LOOKUP || f->inner == CALLBACK;
}
static inline bool is_linear(const layout *f) { return f->flags & IS_LINEAR; }
static inline double value_cost(const layout *f, bool single) { return f->cost[single]; }
static inline double readings(const layout *f, bool single) { return f->cost[single] / f->reading; }
static inline svmc_matrix sparse_view(const packed_rows *p)
{
    return (svmc_matrix){p->matrix.rows, p->matrix.columns, p->values,
                         false,          p->indptr,         p->indices};
}

/* Dense rows so long that a panel holds only some of their features at a time. */
static inline bool is_streamed(const layout *f) { return !f->sparse && f->lines < f->features; }

/* Asks for the start of a packed row that will soon be read. Unless it is inlined at once, GCC
 * finds that it has no effect and drops every call. */
static inline __attribute__((always_inline)) void prefetch_row(const packed_rows *p, int32_t row)
{
    svmc_matrix rows = p->layout->sparse ? sparse_view(p) : p->matrix;
    matrix_prefetch(&rows, 0, row, rows.single ? 32 : 16);
}

/* Chooses the layout and places the rows in it. `may_shift` says that the coefficients sum to zero,
 * which lets the linear kernel be centred too. These return false after a failure. */
bool svmc_pack_rows(packed_rows *p, layout *f, scope *memory, pool *threads,
                    const svmc_matrix *matrix, int64_t nonzeros, const svmc_kernel *kernel,
                    bool may_shift);
/* The same, for a layout that is to suit `all_rows` like these. */
bool svmc_pack_sample(packed_rows *p, layout *f, scope *memory, pool *threads,
                      const svmc_matrix *matrix, int64_t nonzeros, int64_t all_rows,
                      const svmc_kernel *kernel, bool may_shift);
bool svmc_pack_more_rows(packed_rows *p, const layout *f, scope *memory, pool *threads,
                         const svmc_matrix *matrix);

/* For rows that will meet only integral ones. If they are integral too, they are then multiplied as
 * 8-bit integers if sparse, and as 16-bit ones if dense. Dense sources must be loaded alike. */
void svmc_use_integers(packed_rows *p);

/* One with no centre, scale or panels. */
layout svmc_plain_layout(const svmc_kernel *kernel, svmc_isa isa, int64_t features);

double svmc_typical_roundoff(const layout *f, bool single);
/* Roughly how far this row's kernel values lie from that of two rows at the origin. */
double svmc_row_spread(const packed_rows *p, int64_t row);
/* The worst case: rounding moves a term K(x, z) of a weighted sum by at most its weight times
 * unit_roundoff * error_scale(x) * error_scale(z). For a power of two, error_scale(z) may be
 * replaced by K(x, z) * error_scale(z) + POWER_ERROR_FLOOR. */
static inline double unit_roundoff(bool single) { return 1.1 * (single ? 0x1p-24 : 0x1p-53); }
#define POWER_ERROR_FLOOR 0.16
/* The bound is of first order. False for a packed row too far out for that in float32. */
bool svmc_error_bound_holds(const packed_rows *p, int64_t row);

/* statistics.c */
void svmc_matrix_profile(pool *threads, const svmc_matrix *matrix, svmc_profile *profile);
/* A typical value of each column that outliers cannot move, and zero in a mostly zero column. */
void svmc_matrix_centre(const svmc_matrix *matrix, double *centre);

/* layout.c */
/* Sets `sparse` and `mean_terms`, once the centre is known. False when memory runs out. */
bool svmc_choose_sparsity(layout *f, scope *memory, const svmc_matrix *matrix, int64_t nonzeros);
/* The scale at which a sample of the centred rows is integral, or zero. */
double svmc_lattice_scale(const layout *f, const svmc_matrix *matrix);
/* Chooses the lines and the strip, and sets the cost. */
void svmc_choose_panels(layout *f, svmc_isa isa, const svmc_matrix *matrix, int64_t all_rows);
