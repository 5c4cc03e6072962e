#include "common/suggest.h"

#include <ctype.h>
#include <strings.h>

static size_t least(size_t a, size_t b)
{
    return a < b ? a : b;
}

static bool alike(char a, char b)
{
    return tolower((unsigned char)a) == tolower((unsigned char)b);
}

/* Insertions, deletions, replacements and swaps of neighbours, ignoring case. */
static size_t edit_distance(const char *a, size_t a_length, const char *b, size_t b_length)
{
    size_t rows[3][KVK_MAX_NAME + 1] = {{0}};
    for (size_t j = 0; j <= b_length; j++)
        rows[0][j] = j;
    for (size_t i = 1; i <= a_length; i++) {
        size_t *row = rows[i % 3];
        const size_t *above = rows[(i + 2) % 3];
        const size_t *two_above = rows[(i + 1) % 3];
        row[0] = i;
        for (size_t j = 1; j <= b_length; j++) {
            row[j] = least(least(above[j], row[j - 1]) + 1,
                           above[j - 1] + (alike(a[i - 1], b[j - 1]) ? 0 : 1));
            if (i > 1 && j > 1 && alike(a[i - 1], b[j - 2]) && alike(a[i - 2], b[j - 1]))
                row[j] = least(row[j], two_above[j - 2] + 1);
        }
    }
    return rows[a_length % 3][b_length];
}

void suggest_consider(suggestion *guess, const char *candidate)
{
    size_t typed_length = strlen(guess->typed);
    size_t length = strlen(candidate);
    if (typed_length > KVK_MAX_NAME || length > KVK_MAX_NAME)
        return;
    size_t distance = edit_distance(guess->typed, typed_length, candidate, length);
    size_t longer = typed_length > length ? typed_length : length;
    bool few_edits = distance < longer && distance <= (longer + 1) / 3;
    bool same_start = least(typed_length, length) >= 3 &&
                      strncasecmp(guess->typed, candidate, least(typed_length, length)) == 0;
    if ((few_edits || same_start) && (!guess->nearest || distance < guess->distance)) {
        guess->nearest = candidate;
        guess->distance = distance;
    }
}

kvk_status suggest_add(kvk_status status, const suggestion *guess, const char *prefix)
{
    if (!guess->nearest)
        return status;
    return kvk_fail(status, "%s; did you mean \"%s%s\"?", kvk_error(), prefix, guess->nearest);
}
