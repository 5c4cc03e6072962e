#include "storage/env/recall.h"

#include "core/error.h"

#include <search.h>
#include <stdlib.h>

typedef struct memo {
    uint64_t hash;
    int64_t position;
} memo;

static int by_hash(const void *a, const void *b)
{
    uint64_t first = ((const memo *)a)->hash, second = ((const memo *)b)->hash;
    return (first > second) - (first < second);
}

/* Takes the mutex, and leaves it to the caller. */
static memo *lock_and_find(recall *in, uint64_t hash)
{
    pthread_mutex_lock(&in->mutex);
    memo *const *found = tfind(&(memo){.hash = hash}, &in->tree, by_hash);
    return found ? *found : NULL;
}

int64_t recall_get(recall *from, uint64_t hash)
{
    const memo *found = lock_and_find(from, hash);
    int64_t position = found ? found->position : 0;
    pthread_mutex_unlock(&from->mutex);
    return position;
}

kvk_status recall_reserve(recall *in, uint64_t hash)
{
    bool present = lock_and_find(in, hash) != NULL;
    memo *added = present ? NULL : malloc(sizeof *added);
    if (added) {
        *added = (memo){hash, 0};
        present = tsearch(added, &in->tree, by_hash) != NULL;
        in->count += present;
    }
    pthread_mutex_unlock(&in->mutex);
    if (present)
        return KVK_OK;
    free(added);
    return FAIL_MEMORY();
}

void recall_set(recall *in, uint64_t hash, int64_t position)
{
    memo *found = lock_and_find(in, hash);
    if (found)
        found->position = position;
    pthread_mutex_unlock(&in->mutex);
}

void recall_forget(recall *in, uint64_t hash)
{
    memo *found = lock_and_find(in, hash);
    if (found) {
        tdelete(found, &in->tree, by_hash);
        in->count--;
    }
    pthread_mutex_unlock(&in->mutex);
    free(found);
}

void recall_free(recall *all)
{
    while (all->tree)
        recall_forget(all, (*(memo **)all->tree)->hash);
    pthread_mutex_destroy(&all->mutex);
}
