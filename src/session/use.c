#include "session/use.h"

#include "base/ranges.h"
#include "storage/index/returns.h"
#include "storage/platform.h"

#define OWN_FLAGS UINT64_C(0xff)

last_use use_of(const header_fields *header)
{
    uint64_t flags = header->flags;
    return (last_use){.list = (flags >> 8U) & 0xfffU,
                      .has_kind = (flags >> 20U) & 1U,
                      .kind = {(flags >> 21U) & 7U, (flags >> 24U) & 31U, (flags >> 29U) & 7U},
                      .fingerprint = (uint32_t)(flags >> 32U)};
}

void use_set(header_fields *header, last_use use)
{
    header->flags = (header->flags & OWN_FLAGS) | (uint64_t)use.list << 8U |
                    (use.has_kind ? UINT64_C(1) << 20U : 0) | (uint64_t)use.kind.turns << 21U |
                    (uint64_t)use.kind.size << 24U | (uint64_t)use.kind.wait << 29U |
                    (uint64_t)use.fingerprint << 32U;
}

uint16_t use_list(const header_fields *header)
{
    if (header->flags & SESSION_PINNED)
        return LIST_KEPT;
    last_use use = use_of(header);
    size_t pair = use.has_kind ? LIST_KINDS + 2 * kind_number(use.kind) : LIST_NO_KIND;
    return (uint16_t)(pair + !(header->flags & SESSION_UNNAMED));
}

kvk_status session_file(txn *in, stored_session *session)
{
    last_use use = use_of(&session->header);
    use.list = use_list(&session->header);
    use_set(&session->header, use);
    listing filed;
    kvk_status status = catalog_find(in, session->id, &filed);
    if (status == KVK_OK && filed.id != 0)
        status = catalog_move(in, &filed, use.list, session->header.used);
    /* A session that is badly filed can still be written. */
    return status == KVK_OK || status == KVK_DAMAGED ? header_put(in, session) : status;
}

/* A step leaves the order of use alone. */
static kvk_status put_used(txn *in, stored_session *session)
{
    bool moves = use_of(&session->header).list != use_list(&session->header);
    return moves ? session_file(in, session) : header_put(in, session);
}

static void note_use(txn *in, header_fields *header, int64_t date)
{
    txn_new_revision(in);
    header->used = use_clock(&in->totals);
    header->used_ms = date;
}

kvk_status session_use(txn *in, stored_session *used)
{
    note_use(in, &used->header, platform_date());
    return put_used(in, used);
}

kvk_status session_touch(txn *in, stored_session *changed)
{
    header_fields *header = &changed->header;
    note_use(in, header, platform_date());
    header->revision = in->totals.revision;
    assert(header->revision > in->first_revision);
    header->changed_ms = header->used_ms;
    if (header->epoch == 0)
        header->epoch = header->revision;
    if (header->created_ms == 0)
        header->created_ms = header->changed_ms;
    return put_used(in, changed);
}

/* Until a save says what it adds, a prompt that came back is one that was only resumed. */
static kvk_status note_resume(txn *in, pending_use resume)
{
    stored_session session = {.id = resume.session};
    header_fields *header = &session.header;
    kvk_status status = header_load(in, &session);
    if (status != KVK_OK)
        return status == KVK_DAMAGED ? KVK_OK : status;
    last_use use = use_of(header);
    int64_t age = use_age(&in->totals, header->used);
    if (use.fingerprint != 0)
        TRY(returns_add_return(in, use.kind, age));
    use.has_kind = true;
    use.kind = kind_after_return(use.kind, age);
    TRY(returns_add_prompt(in, use.kind));
    use_set(header, use);
    note_use(in, header, max64(header->used_ms, resume.date));
    return session_file(in, &session);
}

kvk_status uses_flush(txn *in)
{
    pending_use resumes[USES_PER_COMMIT];
    size_t count = pending_take(&in->env->pending, &in->totals.counters, resumes);
    in->carries_pending = true;
    for (size_t i = 0; i < count; i++)
        TRY(note_resume(in, resumes[i]));
    return KVK_OK;
}

static kvk_status flush_in(txn *in, void *context)
{
    (void)context;
    in->changed = true;
    return uses_flush(in);
}

kvk_status uses_commit(const kvk_store *store)
{
    TRY(store_check_writable(store));
    /* Other threads may go on resuming. */
    for (int left = MOST_PENDING_USES; left > 0 && !pending_is_empty(&store->env->pending);
         left -= USES_PER_COMMIT)
        TRY(txn_write(store, flush_in, NULL));
    return KVK_OK;
}
