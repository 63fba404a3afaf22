#include "base/memory.h"

#include <stdlib.h>

#include "base/platform.h"

enum { ALIGNMENT = 64 };
#ifndef MOST_EXPECTED_PAGES /* the address sanitizer needs 0, to see where each array ends */
#define MOST_EXPECTED_PAGES 4
#endif

/* Lies just before the array that it describes. */
struct allocation {
    struct allocation *older, *newer;
    void *start;
    size_t bytes;
};

static void *reserve(scope *owner, void *old, int64_t count, size_t item_size, bool zeros)
{
    size_t bytes;
    bool too_large = __builtin_mul_overflow(count, item_size, &bytes) || bytes > PTRDIFF_MAX / 2;
    if (old && !too_large && ((struct allocation *)old - 1)->bytes >= bytes)
        return old;
    svmc_scope_free(owner, old);

    size_t padded = bytes + sizeof(struct allocation) + ALIGNMENT;
    bool is_carved = !too_large && !zeros && padded <= owner->room_bytes;
    char *start = is_carved   ? owner->room
                  : too_large ? NULL
                  : zeros     ? calloc(padded, 1)
                              : malloc(padded);
    if (is_carved)
        owner->room += padded, owner->room_bytes -= padded;
    if (!start) {
        owner->failed = true;
        return NULL;
    }
    char *array = start + sizeof(struct allocation);
    array += -(uintptr_t)array % ALIGNMENT;
    struct allocation *header = (struct allocation *)(void *)array - 1;
    *header = (struct allocation){
        .older = owner->newest, .start = is_carved ? NULL : start, .bytes = bytes};
    if (owner->newest)
        owner->newest->newer = header;
    owner->newest = header;
    if (!zeros && !is_carved)
        svmc_prefer_huge_pages(array, bytes);
    return array;
}

void *svmc_scope_reserve(scope *owner, void *old, int64_t count, size_t item_size)
{
    return reserve(owner, old, count, item_size, false);
}

void *svmc_scope_untouched_zeros(scope *owner, int64_t count, size_t item_size)
{
    return reserve(owner, NULL, count, item_size, true);
}

void svmc_scope_expect(scope *owner, double bytes)
{
    bytes = MIN(bytes, MOST_EXPECTED_PAGES * HUGE_PAGE);
    if (bytes < HUGE_PAGE / 2 || owner->room)
        return;
    int64_t whole = round_up((int64_t)bytes, HUGE_PAGE);
    char *room = reserve(owner, NULL, whole + HUGE_PAGE, 1, false);
    if (room)
        owner->room = room + -(uintptr_t)room % HUGE_PAGE, owner->room_bytes = (size_t)whole;
}

void svmc_scope_free(scope *owner, void *array)
{
    if (!array)
        return;
    struct allocation *header = (struct allocation *)array - 1;
    if (header->older)
        header->older->newer = header->newer;
    if (header->newer)
        header->newer->older = header->older;
    else
        owner->newest = header->older;
    free(header->start);
}

void svmc_scope_release(scope *owner)
{
    scope own = *owner;
    owner->newest = NULL, owner->room = NULL, owner->room_bytes = 0;
    while (own.newest)
        svmc_scope_free(&own, own.newest + 1);
}
