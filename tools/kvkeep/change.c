#include "kvkeep/change.h"

#include "common/dropped.h"
#include "common/human.h"
#include "common/output.h"

#include <inttypes.h>

static bool is_trim(change_kind kind)
{
    return kind == CHANGE_TRIMMED || kind == CHANGE_DRY_TRIM;
}

static void print_json(const kvk_change *change, change_kind kind, json_t *dropped)
{
    json_t *result =
        json_pack("{sI sI sI sI}", "seq_len", (json_int_t)change->seq_len, "evicted_count",
                  (json_int_t)change->evicted_count, "position", (json_int_t)change->position,
                  "revision", (json_int_t)change->revision);
    if (is_trim(kind))
        json_object_set_new(result, "dropped_count", json_integer(change->dropped_count));
    else
        json_object_set(result, "dropped_sessions", dropped);
    output_json(result);
}

static void print_text(const char *session, const kvk_change *change, change_kind kind)
{
    output_escaped(session);
    if (is_state_only(change->seq_len, change->position))
        output_text(": recurrent state only, ");
    else
        output_format(": %s held, %" PRId64 " evicted, ",
                      human_count(change->seq_len, "token").text, change->evicted_count);
    if (is_trim(kind))
        output_format("%" PRId64 " dropped, ", change->dropped_count);
    output_format("position %" PRId64, change->position);
    if (kind == CHANGE_DRY_TRIM)
        output_text(" (dry run: nothing changed)\n");
    else
        output_format(", revision %" PRId64 "\n", change->revision);
}

void change_print(const invocation *call, const kvk_change *change, change_kind kind)
{
    json_t *dropped = dropped_report();
    if (call->json)
        print_json(change, kind, dropped);
    else
        print_text(call->operands[kind == CHANGE_FORKED ? 2 : 1], change, kind);
    json_decref(dropped);
}

kvk_status change_refused(kvk_status status)
{
    if (status == KVK_OK || status == KVK_UNKNOWN_OUTCOME)
        return status;
    /* The library's message would say the rest twice. */
    if (status == KVK_CANCELLED)
        kvk_fail(status, "cancelled");
    return kvk_fail(status, "%s; nothing was stored", kvk_error());
}
