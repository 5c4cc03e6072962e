/* A file as a prompt, so that it can build on a prefix that the store has. */
#ifndef KVF_FORMATS_PROMPT_H
#define KVF_FORMATS_PROMPT_H

#include "formats/file.h"

/* kvk_append() for an update that makes a new session of all of a file. If another session begins
 * with the same bytes, the two share them. */
kvk_status kvf_append_shared(kvk_store *store, kvk_file *file, const kvk_update *update,
                             kvk_change *change);

#endif
