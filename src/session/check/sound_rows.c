#include "session/check/sound_rows.h"

#include <search.h>

typedef struct sound_run {
    uint64_t series;
    kvk_range rows;
} sound_run;

/* The runs are apart, so any that overlap count as equal. */
static int in_order(const void *a, const void *b)
{
    const sound_run *left = a;
    const sound_run *right = b;
    if (left->series != right->series)
        return left->series < right->series ? -1 : 1;
    return (left->rows.begin >= right->rows.end) - (left->rows.end <= right->rows.begin);
}

static sound_run *find(const sound_rows *known, uint64_t series, kvk_range rows)
{
    sound_run *const *found = tfind(&(sound_run){series, rows}, &known->tree, in_order);
    return found ? *found : NULL;
}

int64_t sound_rows_skip(const sound_rows *known, uint64_t series, int64_t row)
{
    for (const sound_run *run; (run = find(known, series, (kvk_range){row, row + 1}));)
        row = run->rows.end;
    return row;
}

kvk_status sound_rows_add(sound_rows *known, uint64_t series, kvk_range rows)
{
    /* Only damage makes records overlap. */
    if (find(known, series, rows))
        return KVK_OK;
    sound_run *run = find(known, series, (kvk_range){rows.begin - 1, rows.begin});
    if (run) {
        run->rows.end = rows.end;
        return KVK_OK;
    }
    ALLOC(&known->memory, run, 1);
    *run = (sound_run){series, rows};
    return tsearch(run, &known->tree, in_order) ? KVK_OK : FAIL_MEMORY();
}

void sound_rows_free(sound_rows *known)
{
    while (known->tree)
        tdelete(*(sound_run **)known->tree, &known->tree, in_order);
    arena_free(&known->memory);
}
