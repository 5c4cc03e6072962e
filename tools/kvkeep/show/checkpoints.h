/* A session's checkpoints, in two forms. */
#ifndef TOOL_SHOW_CHECKPOINTS_H
#define TOOL_SHOW_CHECKPOINTS_H

#include "common/command.h"

#include <jansson.h>

typedef struct checkpoint_list {
    const kvk_checkpoint *at;
    size_t count;
} checkpoint_list;

/* Those of the session that is the invocation's second operand. */
kvk_status checkpoints_find(const invocation *call, kvk_snapshot *snapshot, checkpoint_list *list);

json_t *checkpoints_json(checkpoint_list list);

/* A table, or nothing if there are none. */
void checkpoints_print(checkpoint_list list);

#endif
