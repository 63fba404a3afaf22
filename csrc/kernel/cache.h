/* Rows of equal length in a circular queue, least recently used last, within a byte budget. It
 * knows nothing of kernels. Memory is taken in slabs as rows arrive. */
#pragma once

#include "base/memory.h"
#include "base/pool.h"

/* A row costs this much of the budget beside its own bytes. */
enum { CACHE_ROW_HEADER = 64 };

/* Starts zeroed, then gets `memory` and `budget`. */
typedef struct {
    scope *memory;
    int64_t budget; /* two rows are held whatever it says */
    int64_t keys, row_stride, count, allocated;
    struct cache_row **by_key, *newest;
    struct cache_slab *slabs, *roomy; /* no slab before `roomy` has room */
} cache;

/* Empties the cache, for keys below `keys` and rows of `row_bytes`, a multiple of 64. */
void svmc_cache_reset(cache *c, int64_t keys, int64_t row_bytes);

/* The row, or NULL. svmc_cache_use also moves it to the front of the queue. */
void *svmc_cache_peek(const cache *c, int32_t key);
void *svmc_cache_use(cache *c, int32_t key);

/* Room for a row that is not held, at the front of the queue. It evicts the last row if it must,
 * but none of the first `pinned`: then, or when memory runs out, it returns NULL. */
void *svmc_cache_admit(cache *c, int32_t key, int64_t pinned);

/* Shortens every row to `row_bytes`, so that more fit. `shorten` writes a row's new form, at or
 * before the old one, or returns false to drop it. Threads call it side by side. */
typedef bool cache_shorten(void *context, int32_t key, const void *from, void *to);
void svmc_cache_compact(cache *c, pool *threads, int64_t row_bytes, cache_shorten *shorten,
                        void *context);
