/* The cache against a list of keys, newest first, under random requests. */
#include "kernel/cache.h"
#include "check.h"

enum { KEYS = 60 };

typedef struct {
    cache real;
    int32_t keys[KEYS];
    int count;
    int64_t row_bytes;
    int32_t stamps[KEYS]; /* tells each row's contents from those of every earlier row */
    bool dropped[KEYS];
    int64_t shorter_bytes;
} model;

static int place_of(const model *m, int32_t key)
{
    for (int at = 0; at < m->count; at++)
        if (m->keys[at] == key)
            return at;
    return -1;
}

static void move_to_front(model *m, int from, int32_t key)
{
    memmove(m->keys + 1, m->keys, (size_t)from * sizeof *m->keys);
    m->keys[0] = key;
}

/* A row holds its stamp at both ends of every 64 bytes of its first and last kilobyte. */
static void stamp_row(int32_t *row, int64_t bytes, int32_t stamp, bool verify)
{
    for (int64_t at = 0; at < bytes / 4; at = at == 256 ? MAX(at + 16, bytes / 4 - 256) : at + 16) {
        if (verify)
            CHECK(row[at] == stamp && row[at + 15] == stamp);
        else
            row[at] = row[at + 15] = stamp;
    }
}

static void compare(const model *m)
{
    CHECK(m->real.count == m->count);
    for (int32_t key = 0; key < KEYS; key++) {
        int32_t *row = svmc_cache_peek(&m->real, key);
        CHECK((row != NULL) == (place_of(m, key) >= 0));
        CHECK((uintptr_t)row % 64 == 0);
        if (row)
            stamp_row(row, m->row_bytes, m->stamps[key], true);
    }
}

/* The cache must have room for between `least` and `most` rows. */
static void request(model *m, int least, int most)
{
    int32_t key = below(1 + below(KEYS));
    int place = place_of(m, key);
    CHECK((svmc_cache_use(&m->real, key) != NULL) == (place >= 0));
    if (place >= 0) {
        move_to_front(m, place, key);
        return;
    }
    int pinned = below(4) ? 0 : below(m->count + 2);
    int32_t *row = svmc_cache_admit(&m->real, key, pinned);
    if (m->real.count > m->count) {
        CHECK(row && m->count < most);
        m->count++;
    } else {
        CHECK(m->count >= least && (row != NULL) == (m->count > pinned));
    }
    if (row) {
        move_to_front(m, m->count - 1, key);
        stamp_row(row, m->row_bytes, m->stamps[key] = below(INT32_MAX), false);
    }
}

static bool shorten(void *context, int32_t key, const void *from, void *to)
{
    const model *m = context;
    CHECK(to <= from);
    stamp_row((int32_t *)from, m->row_bytes, m->stamps[key], true);
    if (!m->dropped[key])
        stamp_row(to, m->shorter_bytes, m->stamps[key], false);
    return !m->dropped[key];
}

static void compact(model *m)
{
    int kept = 0;
    for (int32_t key = 0; key < KEYS; key++)
        m->dropped[key] = !below(4);
    m->shorter_bytes = round_up(m->row_bytes * (4 + below(5)) / 8, 64);
    pool threads;
    svmc_pool_open(&threads, &(svmc_runtime){.threads = 3});
    svmc_cache_compact(&m->real, &threads, m->shorter_bytes, shorten, m);
    CHECK(svmc_pool_close(&threads) == SVMC_OK);
    for (int at = 0; at < m->count; at++)
        if (!m->dropped[m->keys[at]])
            m->keys[kept++] = m->keys[at];
    m->count = kept;
    m->row_bytes = m->shorter_bytes;
}

static void exercise(int64_t row_bytes, int64_t budget)
{
    scope memory = {0};
    model m = {.real = {.memory = &memory, .budget = budget}};
    int64_t held_anyway = 0;
    for (int round = 0; round < 8; round++) {
        describe("cache of %lld bytes, rows of %lld, round %d", (long long)budget,
                 (long long)row_bytes, round);
        if (round % 4) {
            compact(&m);
        } else {
            m.count = 0;
            m.row_bytes = round ? round_up(row_bytes * 3 / 4, 64) : row_bytes;
            svmc_cache_reset(&m.real, KEYS, m.row_bytes);
        }
        int64_t stride = m.row_bytes + CACHE_ROW_HEADER, slabs = hooks.live;
        held_anyway = MAX(held_anyway, 2 * stride);
        int most = (int)(MAX(budget, held_anyway) / stride);
        /* Once rows have changed length, each slab may end in part of one. */
        int least = (int)MAX(2, round ? budget / stride - slabs : most);
        for (int step = 0; step < 250; step++) {
            if (step % 10 == 0)
                compare(&m);
            request(&m, least, most);
            CHECK(m.real.allocated <= MAX(budget, held_anyway));
        }
    }
    CHECK(!memory.failed);
    svmc_scope_release(&memory);
}

static void takes_memory_only_as_rows_arrive(void)
{
    scope memory = {0};
    cache c = {.memory = &memory, .budget = INT64_C(1) << 40};
    describe("a cache with a vast budget");
    svmc_cache_reset(&c, 100000, 1 << 16);
    CHECK(hooks.live == 0 && !svmc_cache_use(&c, 7));
    CHECK(svmc_cache_admit(&c, 7, 0) && c.allocated <= 32 << 20);
    svmc_scope_release(&memory);
}

/* The arrays outgrow the block, and every other one is freed on the way. */
static void expected_arrays_stay_apart(void)
{
    enum { ARRAYS = 12, BYTES = 300001 };
    scope memory = {0};
    char *arrays[ARRAYS] = {0};
    describe("arrays cut from one block");
    svmc_scope_expect(&memory, 2e6);
    for (int at = 0; at < ARRAYS; at++) {
        CHECK(RESERVE(&memory, arrays[at], BYTES) && (uintptr_t)arrays[at] % 64 == 0);
        memset(arrays[at], at, BYTES);
        if (at % 2)
            svmc_scope_free(&memory, arrays[at - 1]);
    }
    for (int at = 1; at < ARRAYS; at += 2)
        CHECK(arrays[at][0] == at && arrays[at][BYTES - 1] == at);
    svmc_scope_release(&memory);
    CHECK(hooks.live == 0);
}

void test_cache(void)
{
    const int rows[] = {0, 2, 3, 8, 25, KEYS, 2 * KEYS};
    for (int at = 0; at < LENGTH(rows); at++)
        for (int64_t row_bytes = 64; row_bytes <= 4096; row_bytes *= 8)
            for (int short_by = 0; short_by <= (rows[at] > 0); short_by++)
                exercise(row_bytes, rows[at] * (row_bytes + CACHE_ROW_HEADER) - short_by);
    exercise(1 << 20, 40 << 20); /* several slabs, compacted by several threads */
    takes_memory_only_as_rows_arrive();
    expected_arrays_stay_apart();
}
