#include "chat.h"

#include "common/command.h"
#include "common/dropped.h"
#include "common/memory.h"
#include "common/store.h"

#include <stdio.h>
#include <stdlib.h>
#include <time.h>

double chat_clock(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + (double)now.tv_nsec / 1e9;
}

kvk_status chat_explain(const chat *talk, kvk_status status)
{
    if (status != KVK_DAMAGED)
        return status;
    return kvk_fail(status, "%s; 'kvkeep verify %s --repair' keeps what is sound", kvk_error(),
                    kvk_store_path(talk->store));
}

static kvk_status read_session(chat *talk, kvk_snapshot *snapshot)
{
    const kvk_session *session = NULL;
    kvk_status status = kvk_find(snapshot, talk->name, &session);
    talk->revision = 0;
    talk->has_cache = status == KVK_OK && session->position > 0;
    talk->other_model = false;
    if (status != KVK_OK)
        return status == KVK_NOT_FOUND ? KVK_OK : status;
    talk->revision = session->revision;
    const kvk_llama *adapter = talk->engine ? talk->engine->adapter : NULL;
    talk->other_model = adapter && kvk_check(session, kvk_llama_model(adapter),
                                             kvk_llama_layout(adapter)) != KVK_OK;
    return transcript_read(&talk->said, session);
}

kvk_status chat_read(chat *talk, const char *name)
{
    TRY(store_check_names(name, NULL, NULL));
    kvk_snapshot *snapshot = NULL;
    TRY(kvk_snapshot_begin(talk->store, NULL, &snapshot));
    chat next = *talk;
    snprintf(next.name, sizeof next.name, "%s", name);
    next.decoded = 0;
    transcript_init(&next.said);
    kvk_status status = read_session(&next, snapshot);
    kvk_snapshot_end(snapshot);
    transcript_free(status == KVK_OK ? &talk->said : &next.said);
    if (status == KVK_OK)
        *talk = next;
    return chat_explain(talk, status);
}

void chat_close(chat *talk)
{
    transcript_free(&talk->said);
    free(talk->ids);
}

static kvk_status not_saved(const chat *talk, kvk_status status)
{
    /* A session that has been deleted is not found. */
    if (status == KVK_CONFLICT || status == KVK_NOT_FOUND)
        return kvk_fail(status,
                        "another program has changed session \"%s\", so this was not saved; give "
                        "each chat its own session",
                        talk->name);
    if (status == KVK_LIMIT)
        return kvk_fail(status, "the transcript is full: %s; undo a turn, or start another session",
                        kvk_error());
    return chat_explain(talk, kvk_fail(status, "cannot save: %s", kvk_error()));
}

static kvk_status append_edits(const chat *talk, kvk_update *update, kvk_change *change)
{
    update->session = talk->name;
    /* A cache can be computed again, but a transcript cannot. */
    update->flags = KVK_PIN;
    if (talk->revision == 0) {
        update->model = kvk_llama_model(talk->engine->adapter);
        update->layout = kvk_llama_layout(talk->engine->adapter);
    }
    return kvk_append(talk->store, update, change);
}

/* With no prompt, the cache stays as it is. */
static kvk_status write_session(chat *talk, const kvk_llama_prompt *prompt, kvk_llama_moment moment)
{
    double start = chat_clock();
    kvk_update update = kvk_update_init(NULL);
    kvk_field *edits = transcript_edits(&talk->said, &update.metadata_count);
    update.metadata = edits;
    update.expect_revision = talk->revision;
    update.drops = dropped_collector();
    kvk_change change;
    kvk_status status =
        prompt ? kvk_llama_save(talk->engine->adapter, 0, prompt, moment, &update, &change)
               : append_edits(talk, &update, &change);
    free(edits);
    talk->save_seconds += chat_clock() - start;
    if (status != KVK_OK)
        return not_saved(talk, status);
    json_object_clear(talk->said.edits);
    talk->revision = change.revision;
    return KVK_OK;
}

kvk_status chat_commit(chat *talk)
{
    return write_session(talk, NULL, KVK_LLAMA_TURN);
}

kvk_status chat_save(chat *talk, const kvk_llama_prompt *prompt, kvk_llama_moment moment)
{
    kvk_status status = write_session(talk, prompt, moment);
    if (status == KVK_OK) {
        talk->other_model = false;
        return KVK_OK;
    }
    /* The words may fit where their cache does not. */
    char *cause = must(strdup(kvk_error()));
    bool kept = chat_commit(talk) == KVK_OK;
    kvk_fail(status, "%s%s", cause, kept ? "; the transcript was kept" : "");
    free(cause);
    return status;
}

kvk_status chat_fork(chat *talk, const char *name)
{
    kvk_drops drops = dropped_collector();
    TRY(kvk_fork(talk->store, talk->name, name, KVK_UNSET, &drops, NULL));
    kvk_update pin = kvk_update_init(name);
    pin.flags = KVK_PIN;
    TRY(kvk_append(talk->store, &pin, NULL));
    return chat_read(talk, name);
}
