#include "cholesky.h"

#include <math.h>

#include "kernel/scratch.h"

enum { BLOCK = 32 };

bool svmc_cholesky_reserve(cholesky *c, scope *memory, pool *threads, int64_t size)
{
    *c = (cholesky){.threads = threads, .size = size, .stride = round_up(size, BLOCK) + 8};
    return RESERVE_ZEROS(memory, c->matrix, size * c->stride) && RESERVE(memory, c->floors, size) &&
           RESERVE(memory, c->panel, size * BLOCK);
}

void svmc_cholesky_free(cholesky *c, scope *memory)
{
    svmc_scope_free(memory, c->matrix);
    svmc_scope_free(memory, c->floors);
    svmc_scope_free(memory, c->panel);
    *c = (cholesky){0};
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

/* Finishes some rows in this block of columns, a column at a time: first the block's own square,
 * which sets the diagonal, and then bands of the rows below it. */
static void finish_rows(const cholesky *c, int64_t first_row, int64_t end_row)
{
    eliminate(c, first_row, end_row);
    int count = (int)(end_row - first_row);
    double *top = c->matrix + first_row * c->stride + c->first;
    _Alignas(64) double columns[BLOCK][CHUNK] = {0};
    void *lines[BLOCK];
    for (int row = 0; row < count; row++)
        for (int j = 0; j < BLOCK; j++)
            columns[j][row] = -top[row * c->stride + j];
    bool is_square = first_row == c->first;
    for (int j = 0; j < (is_square ? count : BLOCK); j++) {
        double *above = c->matrix + (c->first + j) * c->stride + c->first;
        tile_loops_for(c->threads->runtime.isa, false)
            ->accumulate(lines, svmc_in_order, above, j, count, lines[j] = columns[j]);
        if (is_square)
            above[j] = 1 / sqrt(fmax(-columns[j][j], c->floors[c->first + j]));
        double factor = -above[j];
        for (int row = is_square ? j + 1 : 0; row < count; row++)
            top[row * c->stride + j] = columns[j][row] *= factor;
    }
}

static void finish_band(void *argument, int64_t band, int worker)
{
    const cholesky *c = argument;
    int64_t first_row = c->first + BLOCK + band * CHUNK;
    finish_rows(c, first_row, MIN(first_row + CHUNK, c->size));
}

void svmc_cholesky_factor(cholesky *c)
{
    for (c->first = 0; c->first < c->size && !svmc_pool_poll(c->threads); c->first += BLOCK) {
        int64_t end = MIN(c->first + BLOCK, c->size);
        for (int64_t k = 0; k < c->first; k++)
            for (int64_t j = 0; j < BLOCK; j++)
                c->panel[k * BLOCK + j] =
                    c->first + j < end ? -c->matrix[(c->first + j) * c->stride + k] : 0;
        finish_rows(c, c->first, end);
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

bool svmc_cholesky_is_ill_conditioned(const cholesky *c)
{
    bool is_collinear = false, is_huge = false;
    for (int64_t i = 0; i < c->size; i++) {
        double inverse_root = c->matrix[i * c->stride + i];
        is_collinear |= 10 * c->floors[i] * inverse_root * inverse_root > 1;
        is_huge |= c->floors[i] > 2; /* above any penalty's curvature */
    }
    return is_collinear && is_huge;
}

/* Givens rotations fold the row's column into the columns after it. */
void svmc_cholesky_remove(cholesky *c, int64_t row, double *work)
{
    int64_t size = c->size, stride = c->stride;
    double *L = c->matrix;
    memset(L + row * stride, 0, (size_t)(row + 1) * sizeof *L);
    for (int64_t i = row + 1; i < size; i++)
        work[i] = L[i * stride + row], L[i * stride + row] = 0;
    for (int64_t j = row + 1; j < size; j++) {
        if (work[j] == 0)
            continue;
        double *inverse_root = &L[j * stride + j], ratio = work[j] * *inverse_root;
        double cosine = 1 / sqrt(1 + ratio * ratio), sine = ratio * cosine;
        *inverse_root *= cosine;
        for (int64_t i = j + 1; i < size; i++) {
            double cell = L[i * stride + j];
            L[i * stride + j] = cosine * cell + sine * work[i];
            work[i] = cosine * work[i] - sine * cell;
        }
    }
}
