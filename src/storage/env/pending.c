#include "storage/env/pending.h"

#include "core/error.h"

#include <stdlib.h>

#define COUNTERS (sizeof(kvk_counters) / sizeof(uint64_t))

static void counters_add(kvk_counters *sums, const kvk_counters *counts, int sign)
{
    uint64_t to[COUNTERS], from[COUNTERS];
    memcpy(to, sums, sizeof to);
    memcpy(from, counts, sizeof from);
    for (size_t i = 0; i < COUNTERS; i++)
        to[i] += (uint64_t)sign * from[i];
    memcpy(sums, to, sizeof to);
}

static void remove_uses(pending *waiting, size_t first, size_t count)
{
    waiting->use_count -= count;
    memmove(waiting->uses + first, waiting->uses + first + count,
            (waiting->use_count - first) * sizeof *waiting->uses);
}

static kvk_status add_use(pending *waiting, pending_use use)
{
    if (!waiting->uses && !(waiting->uses = calloc(MOST_PENDING_USES, sizeof use)))
        return FAIL_MEMORY();
    size_t same = waiting->taken_uses;
    while (same < waiting->use_count && waiting->uses[same].session != use.session)
        same++;
    if (same < waiting->use_count)
        remove_uses(waiting, same, 1);
    else if (waiting->use_count == MOST_PENDING_USES)
        remove_uses(waiting, waiting->taken_uses, 1);
    waiting->uses[waiting->use_count++] = use;
    return KVK_OK;
}

kvk_status pending_add(pending *waiting, const kvk_counters *counts, const pending_use *use)
{
    pthread_mutex_lock(&waiting->mutex);
    kvk_status status = use ? add_use(waiting, *use) : KVK_OK;
    if (status == KVK_OK)
        counters_add(&waiting->counts, counts, 1);
    pthread_mutex_unlock(&waiting->mutex);
    return status;
}

bool pending_is_empty(pending *waiting)
{
    pthread_mutex_lock(&waiting->mutex);
    bool empty = waiting->use_count == 0 && waiting->counts.resumes == 0;
    pthread_mutex_unlock(&waiting->mutex);
    return empty;
}

void pending_add_counts_to(pending *waiting, kvk_counters *sums)
{
    pthread_mutex_lock(&waiting->mutex);
    counters_add(sums, &waiting->counts, 1);
    pthread_mutex_unlock(&waiting->mutex);
}

size_t pending_take(pending *waiting, kvk_counters *sums, pending_use *uses)
{
    pthread_mutex_lock(&waiting->mutex);
    counters_add(sums, &waiting->counts, 1);
    waiting->taken_counts = waiting->counts;
    size_t count = waiting->use_count < USES_PER_COMMIT ? waiting->use_count : USES_PER_COMMIT;
    for (size_t i = 0; i < count; i++)
        uses[i] = waiting->uses[i];
    waiting->taken_uses = count;
    pthread_mutex_unlock(&waiting->mutex);
    return count;
}

void pending_committed(pending *waiting)
{
    pthread_mutex_lock(&waiting->mutex);
    counters_add(&waiting->counts, &waiting->taken_counts, -1);
    if (waiting->taken_uses > 0)
        remove_uses(waiting, 0, waiting->taken_uses);
    waiting->taken_uses = 0;
    pthread_mutex_unlock(&waiting->mutex);
}

void pending_free(pending *waiting)
{
    free(waiting->uses);
    pthread_mutex_destroy(&waiting->mutex);
}
