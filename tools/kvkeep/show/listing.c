#include "kvkeep/show/listing.h"

#include "common/command.h"
#include "common/human.h"
#include "common/memory.h"
#include "common/text.h"
#include "kvkeep/show/model_label.h"

#include <stdlib.h>

static kvk_status find_label(listed *entry)
{
    const kvk_field *fields = NULL;
    size_t count = 0;
    kvk_status status = kvk_read_metadata(entry->session, &fields, &count);
    for (size_t i = 0; status == KVK_OK && i < count; i++)
        if (strcmp(fields[i].key, "label") == 0)
            entry->label = fields[i].value;
    return status;
}

static kvk_status describe(kvk_snapshot *snapshot, listed *entry)
{
    kvk_status status = kvk_find(snapshot, entry->name, &entry->session);
    if (status == KVK_OK)
        status = kvk_shared_bytes(entry->session, &entry->shared_bytes);
    if (status == KVK_OK)
        status = find_label(entry);
    if (status != KVK_DAMAGED)
        return status;
    entry->session = NULL;
    entry->damage = must(strdup(kvk_error()));
    return KVK_OK;
}

kvk_status listing_gather(kvk_snapshot *snapshot, listing *found)
{
    *found = (listing){0};
    const char *const *names = NULL;
    size_t count = 0;
    TRY(kvk_list(snapshot, &names, &count));
    *found = (listing){must(calloc(count + 1, sizeof *found->at)), count};
    for (size_t i = 0; i < count; i++) {
        found->at[i].name = names[i];
        TRY(describe(snapshot, &found->at[i]));
    }
    return KVK_OK;
}

void listing_free(listing *found)
{
    for (size_t i = 0; i < found->count; i++)
        free(found->at[i].damage);
    free(found->at);
}

void listing_filter(listing *found, bool (*wanted)(const listed *entry))
{
    size_t kept = 0;
    for (size_t i = 0; i < found->count; i++) {
        if (wanted(&found->at[i]))
            found->at[kept++] = found->at[i];
        else
            free(found->at[i].damage);
    }
    found->count = kept;
}

static json_t *entry_json(const listed *entry)
{
    const kvk_session *session = entry->session;
    if (!session)
        return json_pack("{so sn sn sn sn sn sn sn sn sn so}", "name", text_json(entry->name),
                         "seq_len", "position", "bytes", "model", "shared_bytes", "pinned",
                         "used_ms", "scope", "checkpoint_count", "error", text_json(entry->damage));
    return json_pack("{so sI sI sI so sI sb sI so sI}", "name", text_json(entry->name), "seq_len",
                     (json_int_t)session->seq_len, "position", (json_int_t)session->position,
                     "bytes", (json_int_t)session->bytes, "model", text_json(session->model.name),
                     "shared_bytes", (json_int_t)entry->shared_bytes, "pinned", session->pinned,
                     "used_ms", (json_int_t)session->used_ms, "scope", text_json(session->scope),
                     "checkpoint_count", (json_int_t)session->checkpoint_count);
}

json_t *listing_json(const listing *found)
{
    json_t *entries = json_array();
    for (size_t i = 0; i < found->count; i++) {
        json_t *entry = entry_json(&found->at[i]);
        if (found->at[i].label)
            json_object_set_new(entry, "label", text_json(found->at[i].label));
        const kvk_session *session = found->at[i].session;
        if (session && *model_source(&session->model))
            json_object_set_new(entry, "source", text_json(model_source(&session->model)));
        json_array_append_new(entries, entry);
    }
    return entries;
}

kvk_status listing_verdict(const listing *found)
{
    int64_t damaged = 0;
    for (size_t i = 0; i < found->count; i++)
        damaged += found->at[i].session == NULL;
    if (damaged == 0)
        return KVK_OK;
    return kvk_fail(KVK_DAMAGED, "found %s; kvkeep verify has the details",
                    human_count(damaged, "damaged session").text);
}
