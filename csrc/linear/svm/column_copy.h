/* Some columns of the design matrix on the curved rows, stored by columns. Each row is multiplied
 * by the root of its curvature. From one Newton step to the next, only what is new is copied. */
#pragma once

#include "linear/svm/problem.h"

enum { ENTRY_BYTES = 12 };

/* Starts zeroed. */
typedef struct {
    /* The design's rows are read in parts, side by side. The copy is the same for any number. */
    int64_t parts;
    int32_t *lengths; /* by part and column of the design: the non-zeros up to that part's end */

    int64_t column_count, row_count;
    int32_t *columns, *rows; /* their numbers in the design, rising */
    int64_t *starts, *ends;  /* of each column's entries; it has room for its whole length */
    int32_t *positions;      /* among `rows` */
    double *values;
    int64_t used, room; /* of those two arrays */
    double slope;       /* of the ramp that gave the curvatures */

    /* For each part, one row's non-zeros. */
    int32_t *row_columns;
    double *row_values;
} column_copy;

/* Of a column of the design: its non-zeros in the first `parts` parts. */
static inline int64_t length_in(const column_copy *copy, const design *d, int64_t parts,
                                int64_t column)
{
    return parts ? copy->lengths[(parts - 1) * d->size + column] : 0;
}

static inline int64_t column_length(const column_copy *copy, const design *d, int64_t column)
{
    return length_in(copy, d, copy->parts, column);
}

/* Sets `lengths`, once. These two return false after a failure. */
bool svmc_measure_columns(problem *p, column_copy *copy);
/* Makes it a copy of these columns, which rise. `places` is scratch, by column of the design. */
bool svmc_copy_columns(problem *p, column_copy *copy, const int32_t *columns, int64_t count,
                       int32_t *places);
/* Frees the entries. The next copy starts afresh. */
void svmc_drop_columns(problem *p, column_copy *copy);
