/* Finding sessions by their tokens. docs/internals/remote-format.md describes the index. */
#ifndef KVR_REMOTE_PREFIX_PREFIX_H
#define KVR_REMOTE_PREFIX_PREFIX_H

#include "remote/prefix/index.h"
#include "remote/sync.h"

/* ---- offers.c: what a manifest has for a prompt ---- */

/* The prompt's first `count` tokens, or fewer if that would cut a span. It names no session. */
kvk_prompt kvr_prompt_front(const kvk_prompt *prompt, int64_t count);

/* Whether an engine can go on from any position, with no checkpoint. */
bool kvr_goes_back(const kvk_layout *layout);

/* Compares probes and layouts. Names, fields and scopes are in the key of the secret. */
kvk_status kvr_fits(const kvk_session *head, const kvk_prompt *prompt, bool *fits);

/* The view that has the state at `position`, or 0. */
size_t kvr_view_at(const kvr_manifest *manifest, int64_t position);

/* The highest position up to `limit` from which the prompt can go on, or 0. */
int64_t kvr_offered(const kvr_manifest *manifest, const kvk_prompt *prompt, int64_t limit);

/* How many tokens of the manifest's exact front are the prompt's. */
kvk_status kvr_agreed(const kvr_call *call, kvr_manifest *manifest, const kvk_prompt *prompt,
                      int64_t *agreed);

/* Downloads that front, into the manifest's memory. */
kvk_status kvr_front_get(const kvr_call *call, kvr_manifest *manifest, kvk_prompt *front);

/* ---- secret.c ---- */

/* The hash of a model's name and fields and a scope, with a number. */
kvk_status kvr_model_hash(const kvk_model *model, const char *scope, int number, kvr_hash *hash);

/* The secret that keys a prompt's part of the index, as the lineage of an empty manifest that has
 * its layout. It is not `readable` if there is none. Free it after a failure too. */
kvk_status kvr_secret_get(const kvr_call *call, const kvk_prompt *prompt, bool create,
                          kvr_published *secret);

/* ---- search.c ---- */

/* A look-up follows this many branches one by one, before it tries shortcuts. */
#define KVR_SHALLOW 4
#define KVR_MAX_VISITS 64

typedef struct kvr_visit {
    kvr_published session;
    int64_t entered; /* the position whose key led to it */
    int64_t agreed;
    bool fits;
} kvr_visit;

/* Zeroed but for the first three members, it is ready to run, and can be freed. */
typedef struct kvr_search {
    const kvr_call *call;
    kvk_prompt prompt;
    int64_t answer_ms; /* for each step, unless it is 0 */

    kvr_published secret;
    kvr_visit *path[KVR_MAX_VISITS]; /* each agrees further than the one before */
    size_t depth;
    int64_t agreed;
    kvr_response next; /* of the key after `agreed`, which is missing or stale */

    kvr_visit *best; /* NULL if nothing is offered */
    int64_t offered;
    arena memory;
    kvr_visit *donor; /* `best`, if that is not on the path */
} kvr_search;

kvk_status kvr_search_begin(kvr_search *search, bool create);

/* Follows the prompt on from `agreed`, to the session that agrees with it furthest. */
kvk_status kvr_search_walk(kvr_search *search);

/* After a walk, finds the highest position up to `limit` that any session offers. */
kvk_status kvr_search_choose(kvr_search *search, int64_t limit);

/* Forgets all but the secret, for another walk. */
void kvr_search_rewind(kvr_search *search);
void kvr_search_free(kvr_search *search);

/* ---- entries.c: the index's keys, each of which holds a session's name ---- */

typedef struct kvr_entry {
    char session[KVK_MAX_NAME + 1]; /* empty if the key is missing or holds no name */
    kvr_response response;
} kvr_entry;

kvk_status kvr_entry_get(const kvr_call *call, const char *key, kvr_entry *entry);

/* Unless `seen` is NULL, it is refused if the key has changed since that response. */
kvk_status kvr_entry_put(const kvr_call *call, const char *key, const char *session,
                         const kvr_response *seen, bool *refused);

/* The key of the search's first `count` tokens. */
kvk_status kvr_tokens_key(const kvr_search *search, int64_t count, kvr_key *key);

/* The folder of the entries that depend on a session, followed by `rest`. */
kvk_status kvr_folder_key(const char *session, const char *rest, kvr_key *key);

#define KVR_POINTS "points/"
#define KVR_HEIRS "heirs/"

/* ---- index.c ---- */

/* Makes a published session findable. `front` has its tokens, and `before` is how many of those it
 * had when it was last indexed. With `needless`, it leaves out one that adds nothing. */
kvk_status kvr_index_add(const kvr_call *call, const kvr_manifest *manifest,
                         const kvk_prompt *front, int64_t before, bool *needless);

/* ---- pull_apply.c ---- */

/* Saves the prompt from the base on, with the rows and the state of the remote's manifest. */
kvk_status kvr_apply_prefix(kvr_sync *job, const kvk_prompt *prompt, kvk_base *base,
                            kvk_change *change);

#endif
