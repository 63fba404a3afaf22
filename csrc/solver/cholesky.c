#include "cholesky.h"

#include <math.h>
#include <string.h>

enum { BLOCK = 32 };

bool svmc_cholesky_reserve(cholesky *c, scope *memory, pool *threads, int64_t size)
{
    *c = (cholesky){.threads = threads, .size = size, .stride = round_up(size, BLOCK) + 8};
    return RESERVE_ZEROS(memory, c->matrix, size * c->stride) && RESERVE(memory, c->floors, size) &&
           RESERVE(memory, c->panel, size * BLOCK);
}

/* Takes the earlier columns out of this block of them, for rows [first_row, end_row). The panel
 * holds the block's own rows, negated and transposed. */
static void eliminate(const cholesky *c, int64_t first_row, int64_t end_row)
{
    source rows[CHUNK];
    void *out[CHUNK];
    for (int64_t row = first_row; row < end_row; row++) {
        rows[row - first_row] = (source){.values = c->matrix + row * c->stride};
        out[row - first_row] = c->matrix + row * c->stride + c->first;
    }
    tile_loops_for(c->threads->runtime.isa, false)
        ->multiply(rows, (int)(end_row - first_row), c->panel, BLOCK, c->first, BLOCK, true, out);
}

/* Finishes a row's entries in this block, left of its diagonal. Diagonals hold their reciprocal. */
static void substitute(const cholesky *c, const vector_loops *vector, int64_t row)
{
    double *own = c->matrix + row * c->stride + c->first;
    for (int64_t j = 0; j < MIN(BLOCK, row - c->first); j++) {
        const double *above = c->matrix + (c->first + j) * c->stride + c->first;
        own[j] = (own[j] - vector->dot(own, above, j)) * above[j];
    }
}

/* Below the block's own square, a band of rows is substituted together, a column at a time. */
static void finish_band(void *argument, int64_t band, int worker)
{
    const cholesky *c = argument;
    int64_t first_row = c->first + BLOCK + band * CHUNK, count = MIN(CHUNK, c->size - first_row);
    eliminate(c, first_row, first_row + count);
    const vector_loops *vector = LOOPS_FOR(vector, c->threads->runtime.isa);
    double columns[BLOCK][CHUNK];
    for (int64_t row = 0; row < count; row++)
        for (int j = 0; j < BLOCK; j++)
            columns[j][row] = c->matrix[(first_row + row) * c->stride + c->first + j];
    for (int j = 0; j < BLOCK; j++) {
        const double *above = c->matrix + (c->first + j) * c->stride + c->first;
        for (int k = 0; k < j; k++)
            vector->add_scaled(columns[j], -above[k], columns[k], count);
        for (int64_t row = 0; row < count; row++)
            c->matrix[(first_row + row) * c->stride + c->first + j] = columns[j][row] *= above[j];
    }
}

void svmc_cholesky_factor(cholesky *c)
{
    const vector_loops *vector = LOOPS_FOR(vector, c->threads->runtime.isa);
    for (c->first = 0; c->first < c->size && !svmc_pool_poll(c->threads); c->first += BLOCK) {
        int64_t end = MIN(c->first + BLOCK, c->size);
        for (int64_t j = 0; j < BLOCK; j++)
            for (int64_t k = 0; k < c->first; k++)
                c->panel[k * BLOCK + j] =
                    c->first + j < end ? -c->matrix[(c->first + j) * c->stride + k] : 0;
        eliminate(c, c->first, end);
        for (int64_t i = c->first; i < end; i++) {
            double *row = c->matrix + i * c->stride;
            substitute(c, vector, i);
            row[i] =
                1 / sqrt(fmax(row[i] - vector->dot(row + c->first, row + c->first, i - c->first),
                              c->floors[i]));
        }
        svmc_pool_run(c->threads, finish_band, c, divide_up(c->size - end, CHUNK),
                      (double)((c->size - end) * (2 * c->first + 200)));
    }
}

void svmc_cholesky_substitute(const cholesky *c, const double *right, double *solution)
{
    const vector_loops *vector = LOOPS_FOR(vector, c->threads->runtime.isa);
    for (int64_t i = 0; i < c->size && !pool_failed(c->threads); i++) {
        const double *row = c->matrix + i * c->stride;
        solution[i] = (right[i] - vector->dot(row, solution, i)) * row[i];
    }
    for (int64_t i = c->size - 1; i >= 0 && !pool_failed(c->threads); i--) {
        const double *row = c->matrix + i * c->stride;
        solution[i] *= row[i];
        vector->add_scaled(solution, -solution[i], row, i);
    }
}

void svmc_cholesky_solve(cholesky *c, const double *right, double *solution)
{
    svmc_cholesky_factor(c);
    svmc_cholesky_substitute(c, right, solution);
}
