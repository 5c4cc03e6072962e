/* Giving a directory a data.mdb that was built in a store inside it. Meanwhile the directory is
 * locked exclusively, so nobody has it open, and nobody opens it. */
#ifndef KVK_STORAGE_ENV_REPLACE_H
#define KVK_STORAGE_ENV_REPLACE_H

#include "storage/env/env.h"

#include <limits.h>

typedef struct replacement {
    const char *path;
    char inner[PATH_MAX]; /* where to build */
    int directory;
    bool fresh;   /* it is no store yet, and `directory` is this struct's to close */
    bool created; /* and it did not exist */
} replacement;

/* For a store that only this handle has open. The lock lasts until the env is closed. */
kvk_status replacement_begin_in_place(const env *shared, replacement *begun);

/* For a missing or empty directory. */
kvk_status replacement_begin_new(const char *path, replacement *begun);

/* Moves the closed inner store's file into place, durably, with the mode of `original`'s. */
kvk_status replacement_finish(const replacement *begun, const env *original);

/* Cleans up, whether it was finished or not. */
void replacement_end(const replacement *begun);

/* Removes an inner store that was left behind. The caller holds a lock on the directory. */
void replacement_remove_litter(int directory);

#endif
