#include "memory.h"

#include <stdlib.h>
#include <sys/mman.h>

#include "clock.h"

enum { ALIGNMENT = 64, HUGE_PAGE = 2 << 20 };

/* Lies just before the array that it describes. */
struct allocation {
    struct allocation *older, *newer;
    void *start;
    size_t bytes;
};

/* The first touch of small pages costs more than computing the kernel values that fill them, and of
 * huge ones a tenth of that. But a virtual machine hands its free huge pages back to its host, and
 * fetching those again is the slowest of all; so one is timed, and a slow one ends the asking. */
static void ask_for_huge_pages(scope *owner, char *array, size_t bytes)
{
#ifdef MADV_HUGEPAGE
    static const double SLOW_SECONDS = 1.2e-3;
    size_t lead = -(uintptr_t)array % HUGE_PAGE;
    if (bytes < lead + HUGE_PAGE || owner->small_pages)
        return;
    size_t length = (bytes - lead) / HUGE_PAGE * HUGE_PAGE;
    madvise(array + lead, length, MADV_HUGEPAGE);
    double began = monotonic_seconds();
    *(volatile char *)(array + lead) = 0;
    owner->small_pages = monotonic_seconds() - began > SLOW_SECONDS;
    if (owner->small_pages)
        madvise(array + lead, length, MADV_NOHUGEPAGE);
#else
    (void)owner, (void)array, (void)bytes;
#endif
}

void discard_pages(void *array, size_t bytes)
{
    size_t lead = -(uintptr_t)array % HUGE_PAGE;
    if (bytes >= lead + HUGE_PAGE)
        madvise((char *)array + lead, (bytes - lead) / HUGE_PAGE * HUGE_PAGE, MADV_DONTNEED);
}

void *scope_reserve(scope *owner, void *old, int64_t count, size_t item_size)
{
    size_t bytes;
    bool too_large = __builtin_mul_overflow(count, item_size, &bytes) || bytes > PTRDIFF_MAX / 2;
    if (old && !too_large && ((struct allocation *)old - 1)->bytes >= bytes)
        return old;
    scope_free(owner, old);

    char *start = too_large ? NULL : malloc(bytes + sizeof(struct allocation) + ALIGNMENT);
    if (!start) {
        owner->failed = true;
        return NULL;
    }
    char *array = start + sizeof(struct allocation);
    array += -(uintptr_t)array % ALIGNMENT;
    struct allocation *header = (struct allocation *)(void *)array - 1;
    *header = (struct allocation){.older = owner->newest, .start = start, .bytes = bytes};
    if (owner->newest)
        owner->newest->newer = header;
    owner->newest = header;
    ask_for_huge_pages(owner, array, bytes);
    return array;
}

void scope_free(scope *owner, void *array)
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

void scope_release(scope *owner)
{
    while (owner->newest)
        scope_free(owner, owner->newest + 1);
}
