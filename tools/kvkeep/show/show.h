/* Descriptions of a store, and of a session in two forms. */
#ifndef TOOL_SHOW_SHOW_H
#define TOOL_SHOW_SHOW_H

#include "common/command.h"
#include "kvkeep/show/checkpoints.h"

kvk_status show_store(const invocation *call, kvk_snapshot *snapshot);
kvk_status show_store_json(kvk_snapshot *snapshot, json_t **object);

typedef struct description {
    const kvk_session *session;
    const kvk_span *spans;
    size_t span_count;
    const kvk_field *metadata;
    size_t metadata_count;
    checkpoint_list checkpoints;
    uint64_t shared_bytes;
} description;

kvk_status show_describe(kvk_snapshot *snapshot, const char *name, description *about);
json_t *show_json(const description *about);
void show_text(const description *about);

/* The positions that a layer has rows for. */
kvk_ranges show_held(const kvk_session *session, const kvk_layer *layer);

json_t *show_ranges_json(kvk_ranges ranges);

#endif
