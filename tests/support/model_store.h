/* The bridge between the model and a real store. */
#ifndef TESTS_MODEL_STORE_H
#define TESTS_MODEL_STORE_H

#include "support/model.h"

/* What computed every session of the model. */
extern const kvk_model right_model;

/* The index of a name in model_names. */
int model_index(const char *name);

/* The sessions that a step was told it had dropped. */
typedef struct drops_seen {
    model_order order;
    uint64_t bytes[MODEL_SESSIONS];
} drops_seen;

/* Makes the calls that a step stands for. */
kvk_status step_run(kvk_store *handle, const step *taken, kvk_change changes[STEP_EDITS]);
kvk_status step_run_reporting(kvk_store *handle, const step *taken, kvk_change changes[STEP_EDITS],
                              drops_seen *seen);

/* Queues an edit, and frees its data at once. What it expects is looked up in `twin`. */
kvk_status edit_queue(kvk_writer *writer, kvk_store *twin, const edit *change);

/* These return as the functions in content.h do. The first compares everything
 * but the tensors, ids and coordinates; the second, all of every session. */
kvk_status compare_description(const model_session *expected, const kvk_session *actual);
kvk_status compare_store(const model *expected, kvk_snapshot *snapshot);

/* Compares all of `earlier` with what a rewind to its position would leave of `expected`. */
kvk_status compare_earlier(const model_session *expected, const kvk_session *earlier);

#endif
