/* A model that the server has loaded: what it is like, what its slots hold, and calls to it. */
#ifndef SERVE_TURN_MODEL_H
#define SERVE_TURN_MODEL_H

#include "serve/cache/cache.h"
#include "serve/turn/request.h"

typedef enum slot_state {
    SLOT_FREE,
    SLOT_TAKEN,
    SLOT_DUMPING
} slot_state;

/* What the proxy believes of a slot. Being wrong about its ids costs only time, since the server
 * compares them again; being wrong about its owner or its exactness must not happen. */
typedef struct slot {
    slot_state state;
    bool occupied; /* it may hold something, and that is the owner's */
    bool spoiled;  /* by a shift, or by a request that the proxy could not follow */
    bool strayed;  /* a request that was cancelled on its way there may still come */
    bool answered; /* the last answer began, with no stray before it, and gave no final count */
    owner owner;
    request last;
    ids ids;
    bool predicted;       /* `ids` have all of the last prompt, not just of an earlier one */
    bool known;           /* and are all that the slot has */
    bool goes_on;         /* the store or another slot may continue the last prompt */
    int64_t prompt_count; /* how many of `ids` were a prompt */
    int64_t asked;        /* the last prompt's length, also if it was not predicted */
    int64_t total;        /* the last prompt and its answer, as the server counted; or 0 */
    int64_t stored;       /* how many of `ids` the store has, or is being given */
    int64_t exact;        /* how many tokens are free of moved rows */
    double unsaved_since; /* or 0 */
    double used_at;
    int64_t used_in; /* the model's count of turns, which rises with every change to a slot */
} slot;

typedef struct model {
    struct model *next;
    int users;
    char *name;        /* in a router; else NULL */
    json_t *arguments; /* in a router; they have its port, so each load has others */
    cache *kept;       /* NULL if nothing can be stored */
    int64_t context;
    cache_traits traits;
    bool unified, caches_prompts, has_adapters, has_draft;
    double sleeps_after;

    /* All from here on is under the lock. */
    json_t *adapters;                    /* as a client has set them, or NULL */
    bool messages_probed, messages_obey; /* /v1/messages goes to the slot that it names */
    struct ticket *queue;
    int sharers; /* requests that hold all the slots together */
    bool shareable;
    int64_t turns;
    double used_at, dump_seconds, prefill_seconds, prefill_tokens;
    int slot_count;
    slot slots[];
} model;

extern turn_options turn_settings;
extern model *models; /* under the lock; the list is one user of each */

/* One lock serves all models. Unlocking wakes whoever waits. */
void models_lock(void);
void models_unlock(void);
void models_wake(void);
void models_wait(double until);
double seconds_now(void);

/* Learns what a model is like, by probing its slots, and lists it. NULL if it does not answer. */
model *model_open(const char *name, json_t *arguments);
/* Under the lock. */
void model_release(model *served);
void model_unlist(model *served);

/* With a NULL `who`, the proxy calls for itself. It takes over `body`. It never loads a model. */
kvk_status model_call(const model *served, const caller *who, const char *path, json_t *body,
                      json_t **answer);
/* "`path`?model=`name`", escaped, for free(). */
char *model_path(const char *path, const char *name, const char *autoload);

/* Leaves exactly `prompt` in the slot, and tells how many of its tokens were computed. */
kvk_status model_prefill(model *served, const caller *who, int index, ids prompt, json_t *adapters,
                         int64_t *computed);
kvk_status model_erase(model *served, int index);
/* `action` is "save" or "restore". The slot file is `fd`, from slot_file_open(). */
kvk_status model_transfer(const model *served, int index, const char *action, int fd,
                          json_t **answer);
/* Finds that out, for a caller who has all the slots. It may leave tokens in any. */
bool model_messages_obey(model *served);
void model_time_prefill(model *served, int64_t tokens, double seconds);

/* llama.cpp finds cells for all of a batch's micro-batches before it computes the first. In a
 * unified cache that can drop rows which are still in the first one's sliding window. This gives
 * the --batch-size that prevents it, or NULL if the server's arguments already do. */
const char *model_batch_for_windows(char *const *words);

/* A file in memory, which no kill can leave behind. */
kvk_status slot_file_open(int *fd, char path[64]);

ids ids_copy(ids from);
bool owners_equal(const owner *a, const owner *b);
void owner_copy(owner *to, const owner *from);

#endif
