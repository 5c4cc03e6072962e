#include "session/lifetime.h"

#include "session/check/bookkeeping.h"
#include "session/checkpoint.h"
#include "storage/blocks/lane.h"
#include "storage/index/links.h"
#include "storage/index/lookup.h"
#include "storage/index/metadata.h"
#include "storage/index/spans.h"

#include <stdio.h>

kvk_status session_create(txn *in, const char *name, stored_session *session)
{
    *session = (stored_session){.header.max_checkpoints = KVK_DEFAULT_CHECKPOINTS,
                                .header.flags = name ? 0 : SESSION_UNNAMED};
    listing filed;
    for (uint64_t taken = 1; taken != 0;) {
        filed = listing_of(txn_new_ids(in, 1), name ? name : "", in->totals.revision);
        if (name)
            break;
        (void)snprintf(filed.name, sizeof filed.name, "@%" PRIu64, filed.id);
        TRY(name_find(in, filed.name, &taken));
    }
    session->id = filed.id;
    in->totals.sessions++;
    return catalog_add(in, &filed);
}

static kvk_status share_checkpoints(txn *in, stored_session *to, const stored_session *from,
                                    arena *memory)
{
    for (size_t i = 0; i < from->checkpoints.count; i++) {
        const checkpoint *kept = &from->checkpoints.at[i];
        stored_session then = session_at_checkpoint(from, kept);
        TRY(checkpoint_take(in, to, &then, kept->label, memory));
    }
    return checkpoints_put(in, to);
}

kvk_status session_fill(txn *in, stored_session *to, const stored_session *from, arena *memory)
{
    to->shape = from->shape;
    to->extent = from->extent;
    to->checkpoints = (checkpoint_list){0};
    to->header.epoch = 0;
    to->header.flags &= ~(uint64_t)SESSION_WITHDRAWN;
    to->header.shape_checksum = from->shape.checksum;
    to->header.checkpoints_seal = 0;
    to->header.spans = (record_sum){0};
    to->header.digest_end = from->header.digest_end;
    memcpy(to->header.digest, from->header.digest, sizeof to->header.digest);
    TRY(shape_put(in, to));
    if (from->id == 0)
        return KVK_OK;
    for (size_t i = 0; i < from->shape.lane_count; i++)
        TRY(lane_share(in, from, &from->shape.lanes[i], to->id));
    kvk_span *spans = NULL;
    TRY(spans_load(in, from, memory, &spans));
    TRY(spans_add(in, to, spans, from->header.spans.count));
    return share_checkpoints(in, to, from, memory);
}

/* If their list is damaged, their records stay for a repair. */
static kvk_status erase_checkpoints(txn *in, uint64_t id, arena *memory)
{
    checkpoint_list list;
    uint64_t seal = 0;
    kvk_status status = checkpoints_get(in, id, memory, &list, &seal);
    TRY(status == KVK_DAMAGED ? KVK_OK : status);
    for (size_t i = 0; i < list.count; i++)
        TRY(checkpoint_erase(in, list.at[i].owner));
    return KVK_OK;
}

kvk_status session_empty(txn *in, uint64_t id)
{
    arena memory = {0};
    kvk_status status = erase_checkpoints(in, id, &memory);
    arena_free(&memory);
    TRY(status);
    /* A session owns entries and terminals just as a checkpoint does. */
    TRY(checkpoint_erase(in, id));
    return header_erase(in, id);
}

/* In format 1, only the headers lead to displaced sessions: from a named one to the latest, and
 * from each of those to the one before. */
static kvk_status add_unlinked(txn *in, uint64_t id, id_list *displaced)
{
    stored_session at = {.id = id};
    for (bool first = true;; first = false) {
        kvk_status status = header_load(in, &at);
        if (status != KVK_OK || (first && (at.header.flags & SESSION_UNNAMED)))
            return status == KVK_DAMAGED ? KVK_OK : status;
        if (!first)
            TRY(ids_add(displaced, at.id));
        if (at.header.displaced == 0 || (!first && at.header.displaced >= at.id))
            return KVK_OK;
        at.id = at.header.displaced;
    }
}

/* Deletes one session, and adds those that it displaced to a list. */
static kvk_status delete_one(txn *in, const char *name, id_list *displaced)
{
    /* A damaged name could lead to another session's records, so those stay for a repair. */
    uint64_t id = 0;
    kvk_status status = name_find(in, name, &id);
    if (status == KVK_OK && id == 0)
        return fail_no_session(name);
    if (status != KVK_DAMAGED) {
        TRY(status);
        TRY(add_unlinked(in, id, displaced));
        TRY(links_remove(in, id, displaced));
        TRY(session_empty(in, id));
        TRY(metadata_erase(in, id));
    }
    in->totals.sessions--;
    return catalog_remove(in, status == KVK_OK ? id : 0, name);
}

kvk_status session_find_unclaimed(txn *in, stored_session *session, listing *found)
{
    uint64_t named = 0;
    kvk_status status = catalog_find(in, session->id, found);
    if (status == KVK_OK && found->id != 0)
        status = name_find(in, found->name, &named);
    if (status == KVK_OK && named == session->id)
        status = header_load(in, session);
    if (status != KVK_OK || named != session->id ||
        (session->header.flags & (SESSION_UNNAMED | SESSION_PINNED)) != SESSION_UNNAMED)
        found->id = 0;
    return status == KVK_DAMAGED ? KVK_OK : status;
}

static kvk_status delete_watched(txn *in, const char *name, const deletion *how, id_list *displaced)
{
    uint64_t before = in->totals.live_bytes;
    TRY(delete_one(in, name, displaced));
    TRY(bookkeeping_settle(in));
    uint64_t after = in->totals.live_bytes;
    return how->deleted ? how->deleted(how->context, name, before > after ? before - after : 0)
                        : KVK_OK;
}

static bool is_spared(const deletion *how, uint64_t id)
{
    for (size_t i = 0; i < how->spared_count; i++)
        if (how->spared[i] == id)
            return true;
    return false;
}

static kvk_status delete_all(txn *in, const char *name, const deletion *how, id_list *displaced)
{
    TRY(delete_watched(in, name, how, displaced));
    for (size_t i = 0; i < displaced->count; i++) {
        listing found;
        TRY(session_find_unclaimed(in, &(stored_session){.id = displaced->at[i]}, &found));
        if (found.id != 0 && !is_spared(how, found.id))
            TRY(delete_watched(in, found.name, how, displaced));
    }
    return KVK_OK;
}

kvk_status session_delete_with(txn *in, const char *name, const deletion *how)
{
    id_list displaced = {0};
    kvk_status status = delete_all(in, name, how, &displaced);
    ids_free(&displaced);
    return status;
}

static kvk_status replace(txn *in, const char *name, stored_session *session, id_list *displaced)
{
    TRY(delete_watched(in, name, &(deletion){0}, displaced));
    TRY(session_create(in, name, session));
    for (size_t i = 0; i < displaced->count; i++)
        TRY(link_add(in, session->id, displaced->at[i]));
    return KVK_OK;
}

kvk_status session_replace(txn *in, const char *name, stored_session *session)
{
    id_list displaced = {0};
    kvk_status status = replace(in, name, session, &displaced);
    ids_free(&displaced);
    return status;
}
