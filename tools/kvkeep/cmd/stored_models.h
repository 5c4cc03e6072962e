/* The stored models that a name on the command line may stand for. */
#ifndef TOOL_CMD_STORED_MODELS_H
#define TOOL_CMD_STORED_MODELS_H

#include <kvkeep.h>

typedef struct stored_models {
    const kvk_session **at; /* one session of each; they belong to the snapshot */
    size_t count;
    const kvk_session *adapted; /* one that needs its fields to be given; or NULL */
    const char *similar;        /* the name of another model, which may have been meant; or NULL */
    bool elsewhere;             /* a session that the prompt cannot reach has such a model */
} stored_models;

/* Looks among the sessions of a prompt's scope, and at its public session. Free found->at, also
 * after a failure. */
kvk_status stored_models_find(kvk_snapshot *snapshot, const char *called, const kvk_prompt *prompt,
                              stored_models *found);

/* How many fields of `a` the other model lacks, or has with another value. Their keys are put in
 * `keys`, unless that is NULL. */
size_t fields_not_in(const kvk_model *a, const kvk_model *other, const char **keys);

#endif
