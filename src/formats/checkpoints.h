/* Which of a file's checkpoints an import stores. */
#ifndef KVF_CHECKPOINTS_H
#define KVF_CHECKPOINTS_H

#include "formats/file.h"

typedef struct kvf_checkpoint_plan {
    bool store[KVK_MAX_CHECKPOINTS]; /* for each of the file's */
    int64_t limit, drop;             /* as max_checkpoints and drop_checkpoint in kvk_update */
} kvf_checkpoint_plan;

/* For a new session. */
kvf_checkpoint_plan kvf_checkpoints_all(const kvf_cache *cache);

/* For a session that the file extends, and that keeps all its positions. */
kvk_status kvf_checkpoints_add(const kvf_cache *cache, const kvk_session *session,
                               kvf_checkpoint_plan *plan);

/* For one that must end with just the file's. KVK_CONFLICT if no one update can give that. */
kvk_status kvf_checkpoints_match(const kvf_cache *cache, const kvk_session *session,
                                 kvf_checkpoint_plan *plan);

#endif
