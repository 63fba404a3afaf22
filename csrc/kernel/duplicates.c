#include "kernel/duplicates.h"

#include <string.h>

enum { FEWEST_ROWS = 1000, TASK_ROWS = 2048, HASHED_FEATURES = 8, MOST_PROBES = 8 };

typedef struct {
    const packed_rows *p;
    const double *targets;
    uint32_t *hashes;
} hash_job;

static uint64_t mix(uint64_t hash, double value)
{
    uint64_t bits;
    value += 0.0; /* minus zero becomes zero */
    memcpy(&bits, &value, sizeof bits);
    hash = (hash ^ bits ^ bits >> 32) * 0x9E3779B97F4A7C15u;
    return hash ^ hash >> 29;
}

/* A dense packed row is told by its norm and a few of its features. */
static void hash_rows(void *argument, int64_t task, int worker)
{
    const hash_job *job = argument;
    const packed_rows *p = job->p;
    int64_t features = p->layout->features, every = divide_up(features, HASHED_FEATURES);
    for (int64_t row = task * TASK_ROWS; row < MIN((task + 1) * TASK_ROWS, p->matrix.rows); row++) {
        uint64_t hash = mix(mix(0, p->norms[row]), job->targets ? job->targets[row] : 0);
        if (p->layout->sparse)
            for (int64_t at = p->indptr[row]; at < p->indptr[row + 1]; at++)
                hash = hash * 0x100000001B3u + (uint64_t)p->indices[at];
        else
            for (int64_t column = 0; column < features; column += every)
                hash = mix(hash, matrix_cell(&p->matrix, row, column));
        job->hashes[row] = (uint32_t)(mix(hash, 1) >> 32);
    }
}

static bool same_row(const packed_rows *p, int32_t a, int32_t b)
{
    if (p->norms[a] != p->norms[b])
        return false;
    if (p->layout->sparse) {
        size_t count = (size_t)(p->indptr[a + 1] - p->indptr[a]);
        return count == (size_t)(p->indptr[b + 1] - p->indptr[b]) &&
               !memcmp(p->indices + p->indptr[a], p->indices + p->indptr[b],
                       count * sizeof *p->indices) &&
               !memcmp(p->values + p->indptr[a], p->values + p->indptr[b],
                       count * sizeof *p->values);
    }
    for (int64_t column = 0; column < p->layout->features; column++)
        if (matrix_cell(&p->matrix, a, column) != matrix_cell(&p->matrix, b, column))
            return false;
    return true;
}

int32_t *svmc_find_duplicates(scope *memory, pool *threads, const packed_rows *p,
                              const double *targets)
{
    int64_t rows = p->matrix.rows, slots = 1, repeats = 0;
    while (slots < 2 * rows)
        slots *= 2;
    hash_job job = {p, targets, NULL};
    int32_t *duplicates = NULL, *table = NULL;
    if (rows < FEWEST_ROWS || is_precomputed(p->layout) || !RESERVE(memory, duplicates, rows) ||
        !RESERVE(memory, job.hashes, rows) || !RESERVE(memory, table, slots + MOST_PROBES))
        return NULL;
    svmc_pool_run(threads, hash_rows, &job, divide_up(rows, TASK_ROWS), 50 * (double)rows);
    memset(table, -1, (size_t)(slots + MOST_PROBES) * sizeof *table);
    /* A row that finds no room stays single, which costs only time. */
    for (int32_t row = 0; row < rows && (row % TASK_ROWS || !svmc_pool_poll(threads)); row++) {
        int32_t *slot = table + (job.hashes[row] & (slots - 1));
        __builtin_prefetch(table + (job.hashes[MIN(row + 16, rows - 1)] & (slots - 1)));
        duplicates[row] = row;
        for (int probe = 0; probe < MOST_PROBES; probe++, slot++) {
            if (*slot < 0)
                *slot = row;
            else if (job.hashes[*slot] != job.hashes[row] ||
                     (targets && targets[*slot] != targets[row]) || !same_row(p, *slot, row))
                continue;
            duplicates[row] = *slot;
            break;
        }
        repeats += duplicates[row] != row;
    }
    svmc_scope_free(memory, table);
    svmc_scope_free(memory, job.hashes);
    if (repeats > rows / 50 && !pool_failed(threads))
        return duplicates;
    svmc_scope_free(memory, duplicates);
    return NULL;
}
