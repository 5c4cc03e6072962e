/* What a store should hold, worked out the plain way: a flag for each position
 * and no ranges. It never touches a store, and assignment copies it, so a test
 * can replay steps that another process ran, or keep the state before a step. */
#ifndef TESTS_MODEL_H
#define TESTS_MODEL_H

#include "support/buffers.h"

enum {
    MODEL_SESSIONS = 4,
    MODEL_LAYERS = 6,
    MODEL_POSITIONS = 20000,
    MODEL_KEYS = 3,
    STEP_EDITS = 3
};

extern const char *const model_names[MODEL_SESSIONS]; /* in byte order */
extern const char *const model_keys[MODEL_KEYS];      /* likewise */

typedef struct model_checkpoint {
    int64_t position;
    uint32_t label; /* as a number; 0 if it has none */
    uint32_t state_salt;
} model_checkpoint;

typedef struct model_session {
    const kvk_layout *layout; /* NULL if there is no such session */
    int64_t position, sinks, inexact_from, state_position;
    uint32_t state_salt;
    uint32_t metadata[MODEL_KEYS]; /* each key's value as a number; 0 if it is absent */
    bool has_ids, pinned;
    int64_t changed_at, used_at; /* by the model's clock */
    bool prompted;               /* it has been saved or resumed */
    size_t checkpoint_count, max_checkpoints;
    model_checkpoint checkpoints[KVK_MAX_CHECKPOINTS + 2]; /* ascending */
    uint32_t salts[MODEL_POSITIONS];
    int32_t span_begin[MODEL_POSITIONS]; /* of the span that a token is in, or -1 */
    bool kept[MODEL_POSITIONS];
    bool held[MODEL_LAYERS][MODEL_POSITIONS];
} model_session;

/* Start from zeros, on the heap. */
typedef struct model {
    int64_t clock;
    model_session sessions[MODEL_SESSIONS];
} model;

typedef enum expectation {
    EXPECT_NOTHING,
    EXPECT_RIGHTLY,
    EXPECT_WRONGLY
} expectation;

/* A kvk_update, with a salt in place of its data. */
typedef struct edit {
    int session;
    uint32_t flags;
    const kvk_layout *layout;
    bool omit_layout; /* its data follows `layout`, but the update does not name it */
    bool wrong_model;
    expectation position_expected, revision_expected;
    int64_t rewind_to;
    int64_t first, tokens, rows;
    uint32_t salt; /* not 0 */
    arrangement form;
    bool ids, from_source;
    kvk_range span; /* empty for none */
    int64_t window, sinks;
    int64_t state_position; /* 0 for no state */
    int key;                /* set to the salt; -1 for none */
    bool remove_key;
    int64_t inexact_from;
    bool labelled;                            /* its checkpoint, with the salt */
    int64_t max_checkpoints, drop_checkpoint; /* 0 for none */
} edit;

typedef enum step_kind {
    STEP_APPEND, /* with several edits, kvk_append_many() */
    STEP_TRIM,
    STEP_REWIND,
    STEP_RENAME, /* the first edit's session to the second's */
    STEP_DELETE,
    STEP_FORK, /* `source` to the edit's session, at its rewind_to */
    STEP_SAVE, /* resume `source` at the edit's `first`, and save the edit on top */
    STEP_GC,
    STEP_SQUEEZE, /* an append of a few bytes, under a budget that leaves no room */
    STEP_KINDS
} step_kind;

/* The model does not count bytes, so these are the limits whose effect needs no counting. */
typedef enum gc_limit {
    GC_ALL_FITS,
    GC_ONE_BYTE_LESS,
    GC_NO_BYTES,
    GC_NO_AGE
} gc_limit;

/* One change to a store. */
typedef struct step {
    step_kind kind;
    size_t count;
    edit edits[STEP_EDITS];
    int source;
    gc_limit limit;
} step;

/* Sessions, least recently used first. */
typedef struct model_order {
    size_t count;
    int at[MODEL_SESSIONS];
    bool unsure; /* the store goes by what it has learnt of prompts, which the model does not */
} model_order;

typedef struct outcome {
    uint32_t refusals; /* 1 << status, for each reason to refuse the step; 0 if it succeeds */
    kvk_change changes[STEP_EDITS]; /* without revisions */
    bool changed[MODEL_SESSIONS];
    model_order dropped;
} outcome;

outcome model_apply(model *expected, const step *taken);

/* Records that a session has changed. */
void model_touch(model *expected, int session);

/* The sessions that may go to make room for a step. */
model_order model_droppable(const model *expected, const step *taken);

bool model_can_rewind(const model_session *session, int64_t position);
void model_rewind(model_session *session, int64_t position);

/* The highest position up to `limit` from which an engine can go on. */
int64_t model_resumable(const model_session *session, int64_t limit);

/* How many of the first tokens are all kept and exact. */
int64_t model_exact_front(const model_session *session);

bool model_inside_span(const model_session *session, int64_t position);
int64_t model_count(const bool *flags, int64_t end);
int64_t model_seq_len(const model_session *session);

#endif
