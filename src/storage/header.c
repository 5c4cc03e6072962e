#include "storage/header.h"

#include "core/ranges.h"
#include "storage/block.h"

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

kvk_status name_parse(const key *name, slice value, uint64_t *id)
{
    if (!unseal_into(name, value, id, sizeof *id) || *id == 0)
        return FAIL_DAMAGED("the record of its name");
    return KVK_OK;
}

kvk_status name_find(txn *in, const char *name, uint64_t *id)
{
    key wanted = key_name(name);
    slice value;
    *id = 0;
    TRY(table_get(in, &wanted, &value));
    return value.data ? name_parse(&wanted, value, id) : KVK_OK;
}

kvk_status name_put(txn *in, const char *name, uint64_t id)
{
    key wanted = key_name(name);
    bool free_for_sure = false;
    TRY(table_check_neighbours(in, &wanted, &free_for_sure));
    if (!free_for_sure)
        return FAIL(KVK_DAMAGED,
                    "the list of sessions is damaged where the name \"%s\" belongs, so it may be "
                    "taken; repair the store",
                    name);
    return table_put_sealed(in, &wanted, &id, sizeof id);
}

static bool header_is_sane(const stored_session *of)
{
    const extent *at = &of->extent;
    return at->position <= KVK_MAX_POSITION && ranges_valid_history(&at->kept, at->position) &&
           at->sinks >= 0 && at->inexact_from >= KVK_UNSET && at->inexact_from <= at->position &&
           at->state_position >= 0 && at->state_position <= at->position &&
           of->header.revision <= MAX_REVISION && of->header.digest_end >= KVK_UNSET &&
           of->header.digest_end <= at->position &&
           of->header.metadata.count <= KVK_MAX_METADATA_KEYS &&
           of->header.metadata.bytes <= KVK_MAX_METADATA && of->header.spans.count <= KVK_MAX_SPANS;
}

kvk_status header_load(txn *in, stored_session *of)
{
    const size_t fixed = offsetof(stored_header, kept);
    key name = key_id(KIND_HEADER, of->id);
    stored_header stored = {0};
    slice value;
    TRY(table_get(in, &name, &value));
    if (!unseal(&name, &value, sizeof stored) || value.size < fixed ||
        (value.size - fixed) % sizeof(kvk_range) != 0)
        return FAIL_DAMAGED("its header");
    memcpy(&stored, value.data, value.size);
    of->header = stored.fields;
    of->extent = (extent){.position = stored.position,
                          .sinks = stored.sinks,
                          .inexact_from = stored.inexact_from,
                          .state_position = stored.state_position,
                          .has_ids = stored.has_ids != 0,
                          .kept.count = (value.size - fixed) / sizeof(kvk_range)};
    memcpy(of->extent.kept.at, stored.kept, sizeof stored.kept);
    return header_is_sane(of) ? KVK_OK : FAIL_DAMAGED("its header");
}

kvk_status session_load(txn *in, arena *memory, stored_session *of)
{
    TRY(header_load(in, of));
    key name = key_id(KIND_SHAPE, of->id);
    slice value;
    TRY(table_get(in, &name, &value));
    if (!unseal(&name, &value, MAX_SHAPE_BYTES))
        return FAIL_DAMAGED("the record of its model and layout");
    TRY(shapes_decode(&in->env->shapes, value, of->header.shape_checksum, memory, &of->shape));
    if (of->shape.checksum != of->header.shape_checksum ||
        (of->extent.state_position > 0 && of->shape.state_count == 0))
        return FAIL_DAMAGED("the record of its model and layout");
    return KVK_OK;
}

kvk_status header_put(txn *in, const stored_session *of)
{
    const extent *at = &of->extent;
    stored_header stored = {.fields = of->header,
                            .position = at->position,
                            .sinks = at->sinks,
                            .inexact_from = at->inexact_from,
                            .state_position = at->state_position,
                            .has_ids = at->has_ids};
    size_t kept_bytes = at->kept.count * sizeof(kvk_range);
    memcpy(stored.kept, at->kept.at, kept_bytes);
    key name = key_id(KIND_HEADER, of->id);
    return table_put_sealed(in, &name, &stored, offsetof(stored_header, kept) + kept_bytes);
}

kvk_status shape_put(txn *in, const stored_session *of)
{
    key name = key_id(KIND_SHAPE, of->id);
    return table_put_sealed(in, &name, of->shape.encoded.data, of->shape.encoded.size);
}

kvk_status session_erase(txn *in, uint64_t id)
{
    static const uint8_t kinds[] = {KIND_HEADER, KIND_SHAPE, KIND_METADATA, KIND_SPAN};
    key entries = key_id(KIND_ENTRY, id);
    TRY(entries_release(in, &entries));
    for (size_t i = 0; i < sizeof kinds; i++) {
        key prefix = key_id(kinds[i], id);
        TRY(table_delete_prefix(in, &prefix));
    }
    return KVK_OK;
}
