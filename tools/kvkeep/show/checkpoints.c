#include "kvkeep/show/checkpoints.h"

#include "common/store.h"
#include "common/table.h"
#include "common/text.h"

#include <inttypes.h>

kvk_status checkpoints_find(const invocation *call, kvk_snapshot *snapshot, checkpoint_list *list)
{
    const kvk_session *session = NULL;
    TRY(store_find(snapshot, call->operands[1], &session));
    return kvk_read_checkpoints(session, &list->at, &list->count);
}

json_t *checkpoints_json(checkpoint_list list)
{
    json_t *array = json_array();
    for (size_t i = 0; i < list.count; i++)
        json_array_append_new(array,
                              json_pack("{sI so}", "position", (json_int_t)list.at[i].position,
                                        "label", text_json(list.at[i].label)));
    return array;
}

void checkpoints_print(checkpoint_list list)
{
    if (list.count == 0)
        return;
    table grid = {.columns = "rl"};
    table_row(&grid, (const char *[]){"CHECKPOINT", "LABEL"});
    for (size_t i = 0; i < list.count; i++) {
        table_cell(&grid, "%" PRId64, list.at[i].position);
        table_cell(&grid, "%s", list.at[i].label);
    }
    table_print(&grid);
}
