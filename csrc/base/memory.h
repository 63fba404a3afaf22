/* Checked allocation. A scope owns its arrays, so that one call frees them on every exit path. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#define MIN(a, b) ((a) < (b) ? (a) : (b))
#define MAX(a, b) ((a) > (b) ? (a) : (b))

static inline int64_t divide_up(int64_t value, int64_t step) { return (value + step - 1) / step; }
static inline int64_t round_up(int64_t value, int64_t step)
{
    return divide_up(value, step) * step;
}

/* Starts zeroed. One thread at a time may use it. */
typedef struct {
    struct allocation *newest;
    bool failed; /* some request was refused */
    char *room;  /* see svmc_scope_expect */
    size_t room_bytes;
} scope;

/* Room for `count` items on a 64-byte boundary, or NULL. `old` is NULL or an array of this scope:
 * it comes back if it is large enough, and is freed, contents and all, if not. */
void *svmc_scope_reserve(scope *owner, void *old, int64_t count, size_t item_size);
/* Zeros whose pages cost nothing until they are used. */
void *svmc_scope_untouched_zeros(scope *owner, int64_t count, size_t item_size);
/* The next arrays will add up to about this. Their first few megabytes are cut from one block of
 * huge pages, since the faults of small ones can be a quarter of a short call. A scope has one such
 * block at most, whose memory goes back only when the scope's does. */
void svmc_scope_expect(scope *owner, double bytes);
void svmc_scope_free(scope *owner, void *array);
/* Frees every array, even one that holds the scope itself. */
void svmc_scope_release(scope *owner);

/* True if `array` now has room for `count` items. */
#define RESERVE(owner, array, count) \
    (((array) = svmc_scope_reserve(owner, array, count, sizeof *(array))) != NULL)
/* The same, and sets them to zero. */
#define RESERVE_ZEROS(owner, array, count) \
    (RESERVE(owner, array, count) && memset(array, 0, (size_t)(count) * sizeof *(array)))
