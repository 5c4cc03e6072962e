/* A model session's list of checkpoints. */
#ifndef TESTS_MODEL_CHECKPOINTS_H
#define TESTS_MODEL_CHECKPOINTS_H

#include "support/model.h"

/* The one at `position`, or NULL. */
const model_checkpoint *model_checkpoint_at(const model_session *session, int64_t position);

/* Keeps one at the session's position. Without a label it has that of the one that it replaces. */
void model_checkpoint_take(model_session *session, uint32_t label);

void model_checkpoint_drop(model_session *session, int64_t position);

/* Drops those whose token before is gone. */
void model_checkpoints_forget(model_session *session);

/* Drops those that are too many. */
void model_checkpoints_thin(model_session *session);

#endif
