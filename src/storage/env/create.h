/* Making a store's directory and files. */
#ifndef KVK_STORAGE_ENV_CREATE_H
#define KVK_STORAGE_ENV_CREATE_H

#include "storage/env/patience.h"

/* Only a lone opener could enlarge LMDB's table of readers, so it starts large. */
#define READER_SLOTS 2048
#define LOCK_FILE_BYTES (READER_SLOTS * 64 + 4096)
/* The byte of lock.mdb that LMDB's users share, and that a lone opener holds alone at first. */
#define LMDB_USERS 0

/* Makes sure that `path` holds a data.mdb, creating the store if the options allow. A store
 * appears whole or not at all, whenever the process or the power fails. */
kvk_status create_if_missing(const char *path, patience *wait);

/* Makes lock.mdb if it is missing, with the owner and the mode of the open `data_fd`. */
kvk_status create_lock_file(int directory, int data_fd, const char *path);

/* Checks that a directory is fit to become a store, and is none yet. */
kvk_status create_check_unused(const char *path);

/* Makes a directory's own name durable. Returns 0 or an errno value. */
int create_sync_parent(int directory);

/* error_system(), but KVK_NOT_FOUND if the store has gone since it was found. */
kvk_status create_fail(int error, const char *action, const char *path);

#endif
