/* A growing list of ids that can be sorted and then counted. */
#ifndef KVK_CORE_IDS_H
#define KVK_CORE_IDS_H

#include "core/error.h"

typedef struct id_list {
    uint64_t *at;
    size_t count, capacity;
} id_list;

kvk_status ids_add(id_list *list, uint64_t id);
void ids_sort(id_list *list);

/* How many of a sorted list's ids are below `id`. */
size_t ids_below(const id_list *list, uint64_t id);

/* How often a sorted list has `id`. */
size_t ids_count(const id_list *list, uint64_t id);

void ids_free(id_list *list);

#endif
