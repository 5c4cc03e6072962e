/* One loaded model's prompts in the store, and the slot files that carry them. It makes no HTTP
 * call. Threads may share it. */
#ifndef SERVE_CACHE_CACHE_H
#define SERVE_CACHE_CACHE_H

#include "base/failure.h"

#include <jansson.h>

typedef struct cache cache;

/* What is known of a running server, or of one model of a router. */
typedef struct server_facts {
    char *const *arguments; /* its command line; its environment is this process's */
    const json_t *props;    /* the answer of /props */
    const json_t *adapters; /* and of /lora-adapters */
    const char *probe;      /* a slot file that it saved after computing cache_probe_ids() */
} server_facts;

const int32_t *cache_probe_ids(size_t *count);

/* Fails, and says why, if this server's caches cannot be kept safely. */
kvk_status cache_open(kvk_store *store, const server_facts *facts, cache **opened);
void cache_close(cache *kept);

/* Whether a prompt can be continued only from where a save has ended, as with windows or state. */
bool cache_needs_boundaries(const cache *kept);

/* The server continues a slot that has fewer tokens than this only from a checkpoint, which a
 * restore brings along. It must be allowed to keep one. */
int64_t cache_fewest_held(const cache *kept);

/* What the server's options say of shifting. A request may have an n_keep and an n_cache_reuse. */
typedef struct cache_shifting {
    bool context_shift; /* if not, no answer has shifted, whatever it says of being truncated */
    int64_t keep;       /* --keep */
    bool reuse;         /* --cache-reuse is not 0 */
} cache_shifting;

cache_shifting cache_shifts(const cache *kept);

/* Whose tokens, computed how. Two of these give the same rows only if their parts are equal. */
typedef struct cache_owner {
    const char *scope;
    const json_t
        *adapters; /* [{"id", "scale"}] in force for the request; NULL for those at start */
} cache_owner;

typedef struct cache_offer {
    int64_t tokens;  /* fewer than the prompt has */
    bool restorable; /* the file was written */
    bool goes_on; /* the store has more after the whole prompt, so a next turn may be there too */
    kvk_reason reason;
    char why[256];
} cache_offer;

/* Finds the longest stored prefix, and counts as a resume. If that is longer than the `held` tokens
 * that the slot can reuse by itself, it is written into the empty file `fd`, ready to be restored.
 * The slot must then be sent a longer prompt before one that ends where it does. */
kvk_status cache_find(cache *kept, const cache_owner *owner, const int32_t *ids, int64_t count,
                      int64_t held, int fd, cache_offer *offer);

typedef struct cache_entry {
    cache_owner owner;
    const int32_t *prompt; /* what the slot was given, if known; the file may differ from it */
    int64_t count;
    bool may_have_shifted; /* the answer says so, or nothing rules it out */
    const char *label;     /* a few words by which a person knows the conversation, or NULL */
    /* If it may have shifted, the tokens at its front that cannot have moved: the n_keep of a
     * context shift, or what the slot had in common with the prompt before a cache reuse. */
    int64_t unshifted;
} cache_entry;

typedef struct cache_saved {
    int32_t
        *ids; /* all that the slot has, for free(); also after a failure, if they could be read */
    int64_t count;
    bool exact;    /* the slot's rows are what its ids give */
    int64_t front; /* how many of them are */
    int64_t added; /* tokens that were new to the store */
} cache_saved;

/* Stores the exact part of a slot file, under the ids that the file has. */
kvk_status cache_save(cache *kept, const char *path, const cache_entry *entry, cache_saved *saved);

#endif
