#include "core/ids.h"

#include <stdlib.h>

kvk_status ids_add(id_list *list, uint64_t id)
{
    if (list->count == list->capacity) {
        size_t capacity = 2 * list->capacity + 64;
        uint64_t *larger = realloc(list->at, capacity * sizeof *larger);
        if (!larger)
            return FAIL_MEMORY();
        list->at = larger;
        list->capacity = capacity;
    }
    list->at[list->count++] = id;
    return KVK_OK;
}

static int ascending(const void *a, const void *b)
{
    uint64_t left = *(const uint64_t *)a;
    uint64_t right = *(const uint64_t *)b;
    return (left > right) - (left < right);
}

void ids_sort(id_list *list)
{
    if (list->count > 0)
        qsort(list->at, list->count, sizeof *list->at, ascending);
}

size_t ids_below(const id_list *list, uint64_t id)
{
    size_t low = 0;
    for (size_t high = list->count; low < high;) {
        size_t middle = low + (high - low) / 2;
        if (list->at[middle] < id)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

size_t ids_count(const id_list *list, uint64_t id)
{
    return (id == UINT64_MAX ? list->count : ids_below(list, id + 1)) - ids_below(list, id);
}

void ids_free(id_list *list)
{
    free(list->at);
    *list = (id_list){0};
}
