#include "kernel/cache.h"

#include <string.h>

enum { SLAB_BYTES = 16 << 20, MIN_SLAB_ROWS = 8 };

/* The header of a row. Links are keys, not addresses, so that rows can move. */
struct cache_row {
    int32_t key, newer, older;
};

struct cache_slab {
    struct cache_slab *next;
    char *rows;
    int64_t bytes, used;
};

static void *values_of(struct cache_row *row)
{
    return row ? (char *)row + CACHE_ROW_HEADER : NULL;
}

static struct cache_row *row_in(const struct cache_slab *slab, int64_t index, int64_t stride)
{
    return (struct cache_row *)(void *)(slab->rows + index * stride);
}

static void push_front(cache *c, struct cache_row *row)
{
    row->older = c->newest ? c->newest->key : row->key;
    row->newer = c->newest ? c->newest->newer : row->key;
    c->by_key[row->newer]->older = c->by_key[row->older]->newer = row->key;
    c->newest = row;
}

static void unlink_row(cache *c, const struct cache_row *row)
{
    c->by_key[row->newer]->older = row->older;
    c->by_key[row->older]->newer = row->newer;
}

void svmc_cache_reset(cache *c, int64_t keys, int64_t row_bytes)
{
    c->keys = keys;
    c->row_stride = row_bytes + CACHE_ROW_HEADER;
    svmc_scope_free(c->memory, c->by_key);
    c->by_key = NULL;
    c->count = 0;
    c->newest = NULL;
    /* Slabs stay, since their pages are already touched, unless rows would fit them badly. */
    for (struct cache_slab **link = &c->slabs, *slab; (slab = *link);) {
        slab->used = 0;
        if (slab->bytes % c->row_stride == 0 || slab->bytes >= MIN_SLAB_ROWS * c->row_stride) {
            link = &slab->next;
            continue;
        }
        *link = slab->next;
        c->allocated -= slab->bytes;
        svmc_scope_free(c->memory, slab);
    }
    c->roomy = c->slabs;
}

void *svmc_cache_peek(const cache *c, int32_t key)
{
    return c->count ? values_of(c->by_key[key]) : NULL;
}

void *svmc_cache_use(cache *c, int32_t key)
{
    struct cache_row *row = c->count ? c->by_key[key] : NULL;
    if (row && row != c->newest) {
        unlink_row(c, row);
        push_front(c, row);
    }
    return values_of(row);
}

static struct cache_row *unused_row(cache *c)
{
    while (c->roomy && (c->roomy->used + 1) * c->row_stride > c->roomy->bytes)
        c->roomy = c->roomy->next;
    if (!c->roomy) {
        int64_t rows = MIN((c->budget - c->allocated) / c->row_stride, c->keys - c->count);
        rows = MIN(rows, MAX(SLAB_BYTES / c->row_stride, MIN_SLAB_ROWS));
        rows = MAX(rows, 2 - c->count);
        int64_t bytes = rows * c->row_stride;
        struct cache_slab *slab =
            rows > 0 ? svmc_scope_reserve(c->memory, NULL, bytes + 64, 1) : NULL;
        if (!slab)
            return NULL;
        *slab = (struct cache_slab){.rows = (char *)slab + 64, .bytes = bytes};
        struct cache_slab **link = &c->slabs;
        while (*link)
            link = &(*link)->next;
        *link = c->roomy = slab;
        c->allocated += bytes;
    }
    return row_in(c->roomy, c->roomy->used++, c->row_stride);
}

void *svmc_cache_admit(cache *c, int32_t key, int64_t pinned)
{
    if (!c->by_key && !RESERVE_ZEROS(c->memory, c->by_key, c->keys))
        return NULL;
    struct cache_row *row = unused_row(c);
    if (row) {
        c->count++;
    } else if (c->count > pinned && !c->memory->failed) {
        row = c->by_key[c->newest->newer];
        unlink_row(c, row);
        c->by_key[row->key] = NULL;
        if (row == c->newest)
            c->newest = NULL;
    } else {
        return NULL;
    }
    row->key = key;
    c->by_key[key] = row;
    push_front(c, row);
    return values_of(row);
}

static struct cache_slab *slab_at(const cache *c, int64_t index)
{
    struct cache_slab *slab = c->slabs;
    while (index--)
        slab = slab->next;
    return slab;
}

static int64_t slab_count(const cache *c)
{
    int64_t count = 0;
    for (const struct cache_slab *slab = c->slabs; slab; slab = slab->next)
        count++;
    return count;
}

typedef struct {
    cache *c;
    int64_t old_stride;
    cache_shorten *shorten;
    void *context;
} compact_job;

static void compact_slab(void *argument, int64_t index, int worker)
{
    compact_job *job = argument;
    struct cache_slab *slab = slab_at(job->c, index);
    int64_t kept = 0;
    for (int64_t at = 0; at < slab->used; at++) {
        struct cache_row *from = row_in(slab, at, job->old_stride);
        struct cache_row *to = row_in(slab, kept, job->c->row_stride);
        int32_t key = from->key;
        bool stays = job->shorten(job->context, key, values_of(from), values_of(to));
        job->c->by_key[key] = stays ? to : NULL;
        if (stays)
            to->key = key, kept++;
    }
    slab->used = kept;
}

void svmc_cache_compact(cache *c, pool *threads, int64_t row_bytes, cache_shorten *shorten,
                        void *context)
{
    compact_job job = {c, c->row_stride, shorten, context};
    c->row_stride = row_bytes + CACHE_ROW_HEADER;
    c->roomy = c->slabs;
    int32_t *oldest_first = NULL;
    if (!c->count || !RESERVE(c->memory, oldest_first, c->count))
        return;
    int64_t count = c->count;
    for (int64_t at = 0; at < count; at++)
        oldest_first[at] = (at ? c->by_key[oldest_first[at - 1]] : c->newest)->newer;
    svmc_pool_run(threads, compact_slab, &job, slab_count(c), (double)(count * row_bytes) / 4);

    c->count = 0;
    c->newest = NULL;
    for (int64_t at = 0; at < count && !pool_failed(threads); at++)
        if (c->by_key[oldest_first[at]]) {
            push_front(c, c->by_key[oldest_first[at]]);
            c->count++;
        }
    svmc_scope_free(c->memory, oldest_first);
}
