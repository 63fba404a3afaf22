/* Rows as the tiles see them: centred where the kernel allows, scaled by gamma, dense or sparse. */
#ifndef SVMC_POINTS_H
#define SVMC_POINTS_H

#include "matrix.h"
#include "memory.h"

/* Below this, no product of two points overflows float32. */
#define LARGEST_SINGLE_NORM 1e12

/* Chosen from the values of the training rows or support vectors, never from their container or
 * from the rows to predict. */
typedef struct {
    svmc_kernel kernel;
    int64_t features;
    bool sparse;
    bool direct; /* RBF on rows so far out that |x|^2 + |z|^2 - 2 x.z cancels even in float64 */
    bool suits_single;
    double *centre, scale; /* a point is (row - centre) * scale */
    int32_t *centred;      /* sparse: the columns whose centre is not zero */
    int64_t centred_count;
    double mean_terms; /* values in a typical point */

    /* A panel has a dense line for each frequent feature, and an inverted index of the rare rest.
     */
    int64_t lines;
    int32_t *line_of; /* sparse: by feature, or -1 */
    int strip;        /* points in a panel */
    double products;  /* the cost of a dot product, in dense features */
} frame;

typedef struct {
    const frame *frame;
    svmc_matrix matrix;
    pool *threads; /* of the call that placed them */
    double *norms;         /* |point|^2; for given kernel values, the diagonal */
    double *magnitudes;    /* frame_magnitude of each norm */
    bool rows_are_columns; /* given kernel values: matrix[column][source], not the reverse */
    /* Sparse frames only. A row has its frequent features in order, then its rare ones in order. */
    int64_t *indptr, *rare_starts;
    int32_t *indices;
    double *values;
} points;

static inline bool frame_is_given(const frame *f) { return f->kernel.kind >= SVMC_PRECOMPUTED; }

/* Dense rows so long that a panel holds only some of their features at a time. */
static inline bool frame_is_streamed(const frame *f) { return !f->sparse && f->lines < f->features; }

/* Asks for the start of a point that will soon be read. */
static inline void point_prefetch(const points *p, int32_t row)
{
    const char *start = p->frame->sparse
                            ? (const char *)(p->values + p->indptr[row])
                            : (const char *)p->matrix.values +
                                  matrix_start(&p->matrix, row) * (p->matrix.single ? 4 : 8);
    for (int line = 0; line < 3; line++)
        __builtin_prefetch(start + 64 * line);
}

/* Chooses the frame and places the rows in it. `may_shift` says that the coefficients sum to zero,
 * which lets the linear kernel be centred too. These return false after a failure. */
bool points_create(points *p, frame *f, scope *memory, pool *threads, const svmc_matrix *matrix,
                   int64_t nonzeros, const svmc_kernel *kernel, bool may_shift);
bool points_place(points *p, const frame *f, scope *memory, pool *threads,
                  const svmc_matrix *matrix);

/* K(x, x) for a point of this norm. */
double frame_diagonal(const frame *f, double norm);
/* Rounding moves K(x, z) by about frame_roundoff * frame_magnitude(x) * frame_magnitude(z). */
double frame_magnitude(const frame *f, double norm);
double frame_roundoff(const frame *f, bool single);
/* The worst case: rounding moves a term K(x, z) of a weighted sum by at most its weight times
 * unit_roundoff * error_scale(x) * error_scale(z). For RBF, error_scale(z) may be replaced by
 * K(x, z) * error_scale(z) + RBF_ERROR_FLOOR. */
static inline double unit_roundoff(bool single) { return 1.1 * (single ? 0x1p-24 : 0x1p-53); }
double error_scale(const points *p, int64_t row);
#define RBF_ERROR_FLOOR 0.16
/* The bound is of first order. False for a point too far out for that in float32. */
bool error_bound_holds(const points *p, int64_t row);

/* layout.c */
bool prefers_sparse(const svmc_matrix *matrix, int64_t nonzeros);
bool choose_layout(frame *f, scope *memory, const svmc_matrix *matrix,
                   int64_t nonzeros);           /* false when memory runs out */
double frame_cost(const frame *f, bool single); /* processor cycles for one kernel value */

double sparse_distance(const points *left, int32_t left_row, const points *right,
                       int32_t right_row);

#endif
