/* The bridge between the model and a real store. */
#ifndef TESTS_MODEL_STORE_H
#define TESTS_MODEL_STORE_H

#include "support/model.h"

/* Makes the call that a step stands for. */
kvk_status step_run(kvk_store *handle, const step *taken, kvk_change changes[STEP_EDITS]);

/* These return as the functions in content.h do. The first compares everything
 * but the tensors, ids and coordinates; the second, all of every session. */
kvk_status compare_description(const model_session *expected, const kvk_session *actual);
kvk_status compare_store(const model *expected, kvk_snapshot *snapshot);

#endif
