/* The two forms of a session's description. */
#ifndef TOOL_SHOW_H
#define TOOL_SHOW_H

#include <kvkeep.h>

typedef struct description {
    const kvk_session *session;
    const kvk_span *spans;
    size_t span_count;
    const kvk_field *metadata;
    size_t metadata_count;
} description;

void show_json(const description *about);
void show_text(const description *about);

/* The positions that a layer has rows for. */
kvk_ranges show_held(const kvk_session *session, const kvk_layer *layer);

#endif
