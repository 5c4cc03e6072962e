/* A set of objects' names, each with a number, that threads may share. */
#ifndef KVR_REMOTE_MANIFEST_NAMES_H
#define KVR_REMOTE_MANIFEST_NAMES_H

#include "remote/manifest/manifest.h"

#include <pthread.h>

typedef struct kvr_names {
    json_t *numbers;
    pthread_mutex_t mutex;
} kvr_names;

#define KVR_NO_NAMES                                                                               \
    {                                                                                              \
        NULL, PTHREAD_MUTEX_INITIALIZER                                                            \
    }

/* Adds a name with `number`, which is above 0, unless it is there. *before gets its number from
 * before, or 0. */
kvk_status kvr_names_add(kvr_names *names, const kvr_hash *hash, size_t number, size_t *before);
kvk_status kvr_names_add_all(kvr_names *names, const kvr_manifest *manifest);
bool kvr_names_have(kvr_names *names, const kvr_hash *hash);
void kvr_names_free(kvr_names *names);

#endif
