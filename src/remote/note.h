/* What a store remembers of a session's latest push or pull. It is best effort: without a note,
 * everything is compared. */
#ifndef KVR_NOTE_H
#define KVR_NOTE_H

#include "remote/folder.h"
#include "remote/local.h"

/* Zeroed, it says nothing. */
typedef struct kvr_note {
    json_t *json;
    const char *text; /* of the manifest that the session then had */
    size_t size;
    kvr_manifest manifest;
    bool known;     /* the local session has come from that one */
    bool grown;     /* and only by gaining or evicting tokens, so its pieces still hold */
    bool unchanged; /* or not at all */
} kvr_note;

void kvr_note_recall(const kvk_remote *remote, const kvk_store *store, const kvr_local *local,
                     kvr_note *note);
void kvr_note_keep(const kvk_remote *remote, kvk_store *store, const kvr_local *local,
                   const char *text, size_t size);
void kvr_note_free(kvr_note *note);

#endif
