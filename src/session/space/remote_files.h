/* What pushes and pulls keep in the store's folder "remote". The library that writes it is
 * optional, and erasing must not be. */
#ifndef KVK_SESSION_SPACE_REMOTE_FILES_H
#define KVK_SESSION_SPACE_REMOTE_FILES_H

#include "storage/env/txn.h"

/* Removes the notes of sessions that are gone, and the downloads of pulls that are not running. */
kvk_status remote_files_erase(const kvk_store *store);

#endif
