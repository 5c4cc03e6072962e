/* One loaded model's prompts in the store, and the slot files that carry them. It makes no HTTP
 * call. Threads may share it. */
#ifndef SERVE_CACHE_CACHE_H
#define SERVE_CACHE_CACHE_H

#include "base/failure.h"

#include <jansson.h>

#define ALL_EXACT INT64_MAX

typedef struct cache cache;

typedef struct ids {
    int32_t *at;
    int64_t count;
} ids;

int64_t ids_common(ids a, ids b);

/* What is known of a running server, or of one model of a router. */
typedef struct server_facts {
    char *const *arguments; /* its command line; its environment is this process's */
    const json_t *props;    /* the answer of /props */
    const json_t *adapters; /* and of /lora-adapters */
    const char *probe;      /* a slot file that it saved after computing cache_probe_ids() */
} server_facts;

ids cache_probe_ids(void);

/* What the server's options say of shifting. A request may have an n_keep and an n_cache_reuse. */
typedef struct cache_shifting {
    bool context_shift; /* if not, no answer has shifted, whatever it says of being truncated */
    int64_t keep;       /* --keep */
    bool reuse;         /* --cache-reuse is not 0 */
} cache_shifting;

typedef struct cache_traits {
    cache_shifting shifting;
    /* A prompt can be continued only from where a save has ended, as with windows or state. */
    bool needs_boundaries;
    /* The server continues a slot that has fewer tokens than this only from a checkpoint, which a
     * restore brings along. It must be allowed to keep one. */
    int64_t fewest_held;
    bool slides; /* the server drops rows that have left a window */
} cache_traits;

/* Fails, and says why, if this server's caches cannot be kept safely. */
kvk_status cache_open(kvk_store *store, const server_facts *facts, cache **opened,
                      cache_traits *traits);
void cache_close(cache *kept);

/* Whose tokens, computed how. Two of these give the same rows only if their parts are equal. */
typedef struct owner {
    char scope[40];
    json_t *adapters; /* [{"id", "scale"}] in force for the request; NULL for those at start */
} owner;

/* Under an activated adapter a token's rows depend on later tokens, so such an owner must neither
 * find nor save. */
bool cache_serves(const cache *kept, const owner *whose);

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
kvk_status cache_find(cache *kept, const owner *whose, ids prompt, int64_t held, int fd,
                      cache_offer *offer);

/* Calls `use` with the store, and with the prompt as the store knows it. */
kvk_status cache_lend(cache *kept, const owner *whose, ids prompt,
                      kvk_status (*use)(kvk_store *, const kvk_prompt *, void *), void *context);

typedef struct cache_entry {
    owner owner;
    ids prompt;     /* what the slot was given, if known; the file may differ from it */
    bool uncounted; /* the slot's answer is known only by coming after all of that prompt */
    /* ALL_EXACT, or the tokens at its front that cannot have moved: the n_keep of a context shift,
     * or what the slot had in common with the prompt before a cache reuse. */
    int64_t trusted;
    const char *label; /* a few words by which a person knows the conversation, or "" */
} cache_entry;

/* Stores the exact part of a slot file, under the ids that the file has. *all gets those, for
 * free(); also after a failure, if they could be read. *added were new to the store. */
kvk_status cache_save(cache *kept, const char *path, const cache_entry *entry, ids *all,
                      int64_t *added);

#endif
