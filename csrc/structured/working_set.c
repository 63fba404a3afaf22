#include "working_set.h"

#include <stdlib.h>
#include <string.h>

enum { NEW_TERM = -1 };

static bool make_room(working_scratch *scratch, scope *memory, int64_t count, int64_t n_terms)
{
    return RESERVE(memory, scratch->by_term, n_terms) &&
           RESERVE(memory, scratch->merged, n_terms) &&
           RESERVE(memory, scratch->origins, n_terms) &&
           RESERVE(memory, scratch->violations, count) && RESERVE(memory, scratch->steps, count) &&
           RESERVE(memory, scratch->kept, count);
}

static working_set *allocate(scope *memory, int64_t count, int64_t n_terms)
{
    size_t bytes =
        sizeof(working_set) + (size_t)n_terms * sizeof(psi_term) +
        (size_t)count * (sizeof(constraint) + (size_t)(count + n_terms) * sizeof(double));
    working_set *set = svmc_scope_reserve(memory, NULL, 1, bytes);
    if (!set)
        return NULL;
    *set = (working_set){.count = count, .n_terms = n_terms, .constraints = (void *)(set + 1)};
    set->gram = (void *)(set->constraints + count);
    set->factors = set->gram + count * count;
    set->terms = (void *)(set->factors + count * n_terms);
    return set;
}

/* Lists the terms of psi and of the kept structures, each with its old place and its factor in psi.
 */
static int64_t merge_terms(const working_set *old, int64_t n_kept, difference *psi,
                           working_scratch *scratch)
{
    qsort(psi->terms, (size_t)psi->count, sizeof(psi_term), svmc_compare_terms);
    const psi_term *added = psi->terms, *end = added + psi->count;
    int64_t count = 0;
    for (int64_t at = 0; at < old->n_terms || added < end;) {
        bool is_old =
            at < old->n_terms && (added == end || svmc_compare_terms(old->terms + at, added) <= 0);
        psi_term next = is_old ? old->terms[at] : *added;
        int64_t origin = is_old ? at++ : NEW_TERM;
        double factor = 0;
        for (; added < end && !svmc_compare_terms(added, &next); added++)
            factor += added->sign;
        bool used = factor != 0;
        for (int64_t row = n_kept - 1; is_old && !used && row >= 0; row--)
            used = old->factors[scratch->kept[row] * old->n_terms + origin] != 0;
        scratch->merged[count] = next, scratch->origins[count] = origin,
        scratch->by_term[count] = factor;
        count += used;
    }
    return count;
}

bool svmc_working_set_renew(working_set **held, difference *psi, int64_t patience,
                            const scorer *model, working_scratch *scratch, scope *memory)
{
    const working_set *old = *held ? *held : &(working_set){0};
    if (!make_room(scratch, memory, old->count + 1, old->n_terms + psi->count))
        return false;
    int64_t last = 0;
    for (int64_t row = 0; row < old->count; row++)
        if (old->constraints[row].idle <= patience)
            scratch->kept[last++] = row;
    int64_t n_terms = merge_terms(old, last, psi, scratch), count = last + 1;
    working_set *set = allocate(memory, count, n_terms);
    if (!set)
        return false;

    memcpy(set->terms, scratch->merged, (size_t)n_terms * sizeof(psi_term));
    for (int64_t row = 0; row < last; row++) {
        const double *factors = old->factors + scratch->kept[row] * old->n_terms;
        set->constraints[row] = old->constraints[scratch->kept[row]];
        for (int64_t at = 0; at < n_terms; at++)
            set->factors[row * n_terms + at] =
                scratch->origins[at] == NEW_TERM ? 0 : factors[scratch->origins[at]];
        for (int64_t other = 0; other < last; other++)
            set->gram[row * count + other] =
                old->gram[scratch->kept[row] * old->count + scratch->kept[other]];
    }
    set->constraints[last] = (constraint){.loss = psi->loss};
    memcpy(set->factors + last * n_terms, scratch->by_term, (size_t)n_terms * sizeof(double));
    svmc_term_overlaps(model, set->terms, n_terms, set->factors + last * n_terms, scratch->zeros,
                       scratch->by_term);
    for (int64_t row = 0; row < count; row++)
        set->gram[row * count + last] = set->gram[last * count + row] =
            model->vector->dot(set->factors + row * n_terms, scratch->by_term, n_terms);
    svmc_scope_free(memory, *held);
    *held = set;
    return true;
}
