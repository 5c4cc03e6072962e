/* What the crash tests interrupt: the seeded script, and the operations around it. A new
 * operation needs a kind here and a row in workload.c's table. */
#ifndef TESTS_CRASH_WORKLOAD_H
#define TESTS_CRASH_WORKLOAD_H

#include "support/script.h"

/* Everything happens in this directory, which the test makes. */
#define SITE "site"
#define STORE_NAME "store"
#define EXPORT_NAME "cache.safetensors"

typedef enum action_kind {
    ACTION_CREATE,
    ACTION_OPEN,
    ACTION_APPEND,
    ACTION_APPEND_MANY,
    ACTION_STAGED, /* an append from a source */
    ACTION_LARGE,  /* an append that is staged for its size, in several pieces */
    ACTION_TRIM,
    ACTION_REWIND,
    ACTION_RENAME,
    ACTION_DELETE,
    ACTION_EXPORT,
    ACTION_IMPORT,
    ACTION_SYNC,
    ACTION_KEEP, /* an append that takes or drops a checkpoint, or sets a pin */
    ACTION_FORK,
    ACTION_SAVE,
    ACTION_GC,
    ACTION_SQUEEZE,   /* an append that drops a session to stay within a budget */
    ACTION_GIVE_BACK, /* of all free pages, as at the end of a gc */
    ACTION_BOUNDED,   /* a replacement, and then a budget that has free pages given back */
    ACTION_MAKE_ROOM, /* an append so large that a session is dropped for it beforehand */
    ACTION_COMPACT,
    ACTION_BACKUP,
    ACTION_KINDS
} action_kind;

typedef struct action {
    action_kind kind;
    step step;
    int session;     /* of an export or an import */
    char backup[32]; /* a backup's name in the site */
} action;

/* What the site should hold. Start from zeros, on the heap; assignment copies it. */
typedef struct world {
    bool has_store;
    bool open_elsewhere;
    model store;
    model_session exported;
} world;

/* The caller frees the result. Its tokens are small, to keep each trial cheap. */
script *workload_new(uint64_t seed);

/* An action of this kind, or if none is possible yet, one that leads there. */
action action_of_kind(script *writer, const world *now, action_kind kind);

/* Any action but a large append, with most being small appends. */
action action_at_random(script *writer, const world *now);

/* Applies an action to the model. Returns the statuses that may refuse it, as in `outcome`. */
uint32_t action_apply(world *expected, const action *taken);

/* Applies the part of an action that is a change of its own. False if it has no such part. */
bool action_apply_first_part(world *expected, const action *taken);

/* A process's view of the site. */
typedef struct actor {
    kvk_store *store; /* NULL until an action has created or opened it */
    kvk_durability durability;
    /* Optional: told when the action's own call into the library begins and when it returns. */
    void (*watch)(bool inside);
} actor;

/* Carries out an action. It fails unless the library answers as `refusals` says. */
kvk_status action_run(actor *self, const action *taken, uint32_t refusals);

const char *action_name(action_kind kind);

/* Imports with `replace`. */
kvk_status import_file(kvk_store *handle, const char *session, const char *path);

#endif
