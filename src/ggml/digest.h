/* Telling one file of weights from another. */
#ifndef KVG_DIGEST_H
#define KVG_DIGEST_H

#include "base/arguments.h"

typedef struct kvg_digest {
    char hex[33];
} kvg_digest;

/* A digest of every byte of some files, whatever their names. That of a large file is remembered
 * in the directory of `store`, which may be NULL, for as long as the file stays unchanged. */
kvk_status kvg_digest_files(const kvk_store *store, const char *const *paths, size_t count,
                            kvg_digest *digest);

#endif
