/* Chooses how a layout's panels hold their packed rows, and says what a kernel value then costs. */
#include <math.h>
#include <string.h>

#include "kernel/loops.h"

static const double SPARSE_DENSITY = 0.25;
/* A feature in more than this share of the rows is cheaper on a line than in the index. */
static const double FREQUENT = 1.0 / 48;
static const double LINE_BYTES = 32 << 20;
enum { SPARSE_FEATURES = 24, SAMPLE_ROWS = 1024, FEW_ROWS = 32 };
enum { MOST_DENSE_LINES = 1 << 16, STREAMED_LINES = 8 * SLICE_DEPTH };

/* Counts in `line_of` how many of a sample of the centred rows use each feature. Returns the
 * sample's size. */
static int count_uses(layout *f, const svmc_matrix *matrix, int most_rows)
{
    int sample = (int)MIN(most_rows, matrix->rows);
    for (int64_t feature = 0; feature < f->features; feature++)
        f->line_of[feature] = f->centre[feature] != 0 ? sample : 0;
    for (int64_t pick = 0; pick < sample; pick++) {
        int64_t row = pick * matrix->rows / sample, first = matrix_start(matrix, row);
        for (int64_t at = first, end = matrix_start(matrix, row + 1); at < end; at++) {
            int64_t feature = matrix->indptr ? matrix->indices[at] : at - first;
            f->line_of[feature] +=
                (matrix_value(matrix, at) != f->centre[feature]) - (f->centre[feature] != 0);
        }
    }
    return sample;
}

bool svmc_choose_sparsity(layout *f, scope *memory, const svmc_matrix *matrix, int64_t nonzeros)
{
    double terms = (double)nonzeros / (double)MAX(matrix->rows, 1), features = (double)f->features;
    double most_terms = f->features < SPARSE_FEATURES ? 0 : SPARSE_DENSITY * features;
    if (most_terms > 0 && !RESERVE(memory, f->line_of, f->features))
        return false;
    /* Standardised one-hot columns have no zeros until they are centred again. */
    if (most_terms > 0 && terms >= most_terms && f->centred_count) {
        double sample = count_uses(f, matrix, FEW_ROWS);
        terms = 0;
        for (int64_t feature = 0; feature < f->features; feature++)
            terms += f->line_of[feature] / sample;
    }
    f->sparse = terms < most_terms;
    f->mean_terms = f->sparse ? terms : features;
    return true;
}

double svmc_lattice_scale(const layout *f, const svmc_matrix *matrix)
{
    /* Bounding boxes and weight vectors are made of dense packed rows at the kernel's own scale. */
    if (!f->sparse && (f->term != PRODUCT || is_linear(f) || f->features <= MOST_BOX_FEATURES ||
                       f->features > MOST_DENSE_LINES || !HAS_INTEGER_PRODUCTS))
        return 0;
    double least = INFINITY, most = 0;
    int64_t sample = MIN(FEW_ROWS, matrix->rows);
    for (int64_t pick = 0; pick < sample; pick++) {
        int64_t row = pick * matrix->rows / sample, first = matrix_start(matrix, row);
        for (int64_t at = 0; at < (f->sparse ? matrix_start(matrix, row + 1) - first : f->features);
             at++) {
            double size = f->sparse ? matrix_value(matrix, first + at)
                                    : fabs(matrix_cell(matrix, row, at) - f->centre[at]);
            least = size != 0 ? MIN(least, size) : least, most = MAX(most, size);
        }
        if (!(most <= LARGEST_INTEGRAL * least))
            return 0;
    }
    if (f->sparse)
        return least == 1 && most == 1;
    double steps = rint(most / least);
    return most > 0 && fabs(most / least - steps) < 1e-6 ? steps / most : 0;
}

/* A dot product costs as much as one of this many dense features. */
static void set_cost(layout *f, svmc_isa isa, double features)
{
    features *= f->term == PRODUCT ? 1 : f->term == MINIMUM ? 3 : 6;
    for (int single = 0; single < 2; single++) /* integers cost the same in either width */
        f->cost[single] = features * costs_of(isa, single || f->integral).feature +
                          costs_of(isa, single).transform;
}

void svmc_choose_panels(layout *f, svmc_isa isa, const svmc_matrix *matrix, int64_t all_rows)
{
    f->lines = !f->sparse && f->features > MOST_DENSE_LINES ? STREAMED_LINES : f->features;
    f->strip = TILE;
    if (!f->sparse) {
        set_cost(f, isa, (double)f->features * (f->integral ? 0.6 : 1));
        return;
    }
    int sample = count_uses(f, matrix, SAMPLE_ROWS);
    int64_t with_uses[SAMPLE_ROWS + 1] = {0}, frequent = 0;
    for (int64_t feature = 0; feature < f->features; feature++)
        with_uses[f->line_of[feature]]++;
    double width = f->integral ? 1 : 4; /* of a value on a line */
    double row_bytes = LINE_BYTES / (double)(all_rows + 1) + 8 * f->mean_terms;
    double most_lines = MIN(row_bytes / width, INT32_MAX / TILE);
    int least = sample + 1;
    while (least - 1 > MAX(1, FREQUENT * width / 4 * sample) &&
           (double)(frequent + with_uses[least - 1]) <= most_lines)
        frequent += with_uses[--least];
    /* A few rare features are not worth an index. */
    if ((double)f->features <= MIN(most_lines, 1.5 * (double)frequent + 32))
        least = 0;

    double on_lines = 0, indexed = 0, matches = 0;
    f->lines = 0;
    for (int64_t feature = 0; feature < f->features; feature++) {
        double share = f->line_of[feature] / (double)MAX(sample, 1);
        bool lined = f->line_of[feature] >= least;
        on_lines += lined ? share : 0;
        indexed += lined ? 0 : share;
        matches += lined ? 0 : share * share;
        f->line_of[feature] = lined ? (int32_t)f->lines++ : -1;
    }
    /* A wide panel shares each look into the index among more columns. */
    f->strip = indexed > 4 ? MAX_STRIP : f->lines < f->features ? MAX_STRIP / 2 : 2 * TILE;
    f->strip = MAX(f->strip, f->integral ? BYTE_TILE : 0);
    set_cost(f, isa, 4 + 1.3 * width / 4 * on_lines + 600 * indexed / f->strip + 64 * matches);
}
