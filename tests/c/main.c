/* Runs the suites named on the command line, or all of them. */
#include <stdarg.h>

#include "check.h"

static char description[256];
static uint64_t random_state;
static void **owned;
static size_t owned_count;

void fail(const char *file, int line, const char *text, double value, double most)
{
    fprintf(stderr, "%s:%d: failed: %s\n  in: %s\n", file, line, text, description);
    if (!isnan(most))
        fprintf(stderr, "  %.17g is not at most %.17g\n", value, most);
    _Exit(1);
}

void describe(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(description, sizeof description, format, arguments);
    va_end(arguments);
}

void *suite_memory(size_t bytes)
{
    if (!(owned_count & (owned_count - 1)))
        CHECK(owned = realloc(owned, (2 * owned_count + 1) * sizeof *owned));
    CHECK(owned[owned_count] = calloc(MAX(bytes, 1), 1));
    return owned[owned_count++];
}

double uniform(void)
{
    random_state = random_state * 6364136223846793005u + 1442695040888963407u;
    return (double)(random_state >> 11) * 0x1p-53;
}

int main(int count, char **arguments)
{
    const struct {
        const char *name;
        void (*run)(void);
    } suites[] = {{"cache", test_cache},           {"fit", test_fit},
                  {"predict", test_predict},       {"probability", test_probability},
                  {"faults", test_faults},         {"rounds", test_rounds},
                  {"linear", test_linear},         {"structured", test_structured},
                  {"linear_svm", test_linear_svm}, {"shard", test_shard}};
    int ran = 0;
    for (int suite = 0; suite < LENGTH(suites); suite++) {
        bool wanted = count == 1;
        for (int at = 1; at < count; at++)
            wanted |= !strcmp(arguments[at], suites[suite].name);
        if (!wanted)
            continue;
        random_state = 1;
        suites[suite].run();
        CHECK(hooks.live == 0);
        while (owned_count)
            free(owned[--owned_count]);
        printf("%s: %s passed\n", arguments[0], suites[suite].name);
        fflush(stdout);
        ran++;
    }
    describe("the names of the suites");
    CHECK(ran >= count - 1);
    return 0;
}
