#include "storage/index/header.h"

#include "base/ranges.h"

/* Above what the limits on a model and a layout allow. */
#define MAX_SHAPE_BYTES ((size_t)16 << 20U)

typedef struct stored_header {
    header_fields fields;
    int64_t position;
    int64_t sinks;
    int64_t inexact_from;
    int64_t state_position;
    uint64_t has_ids;
    kvk_range kept[KVK_MAX_RANGES - 1]; /* only as many as there are */
} stored_header;

static bool header_is_sane(const stored_session *session)
{
    const extent *at = &session->extent;
    return at->position <= KVK_MAX_POSITION && ranges_valid_history(&at->kept, at->position) &&
           at->sinks >= 0 && at->inexact_from >= KVK_UNSET && at->inexact_from <= at->position &&
           at->state_position >= 0 && at->state_position <= at->position &&
           session->header.revision <= MAX_REVISION && session->header.used >= 0 &&
           session->header.digest_end >= KVK_UNSET && session->header.digest_end <= at->position &&
           session->header.metadata.count <= KVK_MAX_METADATA_KEYS &&
           session->header.metadata.bytes <= KVK_MAX_METADATA &&
           session->header.spans.count <= KVK_MAX_SPANS && session->header.max_checkpoints >= 2 &&
           session->header.max_checkpoints <= KVK_MAX_CHECKPOINTS;
}

kvk_status header_load(txn *in, stored_session *session)
{
    const size_t fixed = offsetof(stored_header, kept);
    key name = key_id(KIND_HEADER, session->id);
    stored_header stored = {0};
    slice value;
    TRY(table_get(in, &name, &value));
    if (!unseal(&name, &value, sizeof stored) || value.size < fixed ||
        (value.size - fixed) % sizeof(kvk_range) != 0)
        return FAIL_DAMAGED("its header");
    memcpy(&stored, value.data, value.size);
    session->header = stored.fields;
    session->extent = (extent){.position = stored.position,
                               .sinks = stored.sinks,
                               .inexact_from = stored.inexact_from,
                               .state_position = stored.state_position,
                               .has_ids = stored.has_ids != 0,
                               .kept.count = (value.size - fixed) / sizeof(kvk_range)};
    memcpy(session->extent.kept.at, stored.kept, sizeof stored.kept);
    return header_is_sane(session) ? KVK_OK : FAIL_DAMAGED("its header");
}

kvk_status session_load(txn *in, arena *memory, stored_session *session)
{
    TRY(header_load(in, session));
    key name = key_id(KIND_SHAPE, session->id);
    slice value;
    TRY(table_get(in, &name, &value));
    if (!unseal(&name, &value, MAX_SHAPE_BYTES))
        return FAIL_DAMAGED("the record of its model and layout");
    TRY(shapes_decode(&in->env->shapes, value, session->header.shape_checksum, memory,
                      &session->shape));
    if (session->shape.checksum != session->header.shape_checksum ||
        (session->extent.state_position > 0 && session->shape.state_count == 0))
        return FAIL_DAMAGED("the record of its model and layout");
    return KVK_OK;
}

kvk_status header_put(txn *in, const stored_session *session)
{
    assert(ranges_valid_history(&session->extent.kept, session->extent.position));
    assert(session->extent.state_position <= session->extent.position);
    const extent *at = &session->extent;
    stored_header stored = {.fields = session->header,
                            .position = at->position,
                            .sinks = at->sinks,
                            .inexact_from = at->inexact_from,
                            .state_position = at->state_position,
                            .has_ids = at->has_ids};
    size_t kept_bytes = at->kept.count * sizeof(kvk_range);
    memcpy(stored.kept, at->kept.at, kept_bytes);
    key name = key_id(KIND_HEADER, session->id);
    return table_put_sealed(in, &name, &stored, offsetof(stored_header, kept) + kept_bytes);
}

kvk_status shape_put(txn *in, const stored_session *session)
{
    key name = key_id(KIND_SHAPE, session->id);
    return table_put_sealed(in, &name, session->shape.encoded.data, session->shape.encoded.size);
}

kvk_status session_as_at(const stored_session *session, int64_t position, stored_session *then)
{
    const checkpoint *through = NULL;
    *then = *session;
    TRY(retention_rewind(&session->shape, &then->extent, &session->checkpoints, position,
                         &through));
    then->real_position = max64(session->real_position, session->extent.position);
    then->checkpoint_owner = through ? through->owner : session->checkpoint_owner;
    return KVK_OK;
}

stored_session session_at_checkpoint(const stored_session *session, const checkpoint *at)
{
    stored_session then = *session;
    then.extent = retention_at_checkpoint(&session->shape, &session->extent, at->position);
    then.checkpoint_owner = at->owner;
    then.real_position = max64(session->real_position, session->extent.position);
    return then;
}

#define CHECKPOINTS_BYTES (4 + KVK_MAX_CHECKPOINTS * (17 + KVK_MAX_NAME))

kvk_status checkpoints_get(txn *in, uint64_t id, arena *memory, checkpoint_list *list,
                           uint64_t *seal)
{
    key name = key_id(KIND_CHECKPOINTS, id);
    slice value;
    *list = (checkpoint_list){0};
    *seal = 0;
    TRY(table_get(in, &name, &value));
    if (!value.data)
        return KVK_OK;
    if (!unseal(&name, &value, CHECKPOINTS_BYTES))
        return FAIL_DAMAGED("the list of its checkpoints");
    *seal = seal_of(value) | 1U;
    return checkpoints_decode(value, memory, list);
}

kvk_status checkpoints_load(txn *in, arena *memory, stored_session *session)
{
    checkpoint_list list = {0};
    uint64_t seal = 0;
    session->checkpoints = list;
    if (session->header.checkpoints_seal != 0)
        TRY(checkpoints_get(in, session->id, memory, &list, &seal));
    bool sound = seal == session->header.checkpoints_seal;
    for (size_t i = 0; i < list.count; i++)
        sound &= ranges_cover(&session->extent.kept,
                              (kvk_range){list.at[i].position - 1, list.at[i].position});
    if (!sound)
        return FAIL_DAMAGED("the list of its checkpoints");
    session->checkpoints = list;
    return KVK_OK;
}

kvk_status checkpoints_put(txn *in, stored_session *session)
{
    key name = key_id(KIND_CHECKPOINTS, session->id);
    uint64_t before = session->header.checkpoints_seal;
    uint8_t bytes[CHECKPOINTS_BYTES];
    byte_writer out = {bytes, 0};
    checkpoints_encode(&session->checkpoints, &out);
    session->header.checkpoints_seal =
        session->checkpoints.count > 0 ? seal_for(&name, bytes, out.size) | 1U : 0;
    if (session->header.checkpoints_seal == before)
        return KVK_OK;
    return session->checkpoints.count > 0 ? table_put_sealed(in, &name, bytes, out.size)
                                          : table_delete(in, &name);
}

kvk_status session_load_all(txn *in, arena *memory, stored_session *session)
{
    TRY(session_load(in, memory, session));
    return checkpoints_load(in, memory, session);
}

kvk_status checkpoints_discard(txn *in, stored_session *session)
{
    key list = key_id(KIND_CHECKPOINTS, session->id);
    session->header.checkpoints_seal = 0;
    return table_delete(in, &list);
}

kvk_status header_erase(txn *in, uint64_t id)
{
    static const uint8_t kinds[] = {KIND_HEADER, KIND_SHAPE, KIND_SPAN, KIND_CHECKPOINTS};
    for (size_t i = 0; i < sizeof kinds; i++) {
        key prefix = key_id(kinds[i], id);
        TRY(table_delete_prefix(in, &prefix));
    }
    return KVK_OK;
}
