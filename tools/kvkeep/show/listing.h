/* A store's sessions, as ls and report list them. */
#ifndef TOOL_SHOW_LISTING_H
#define TOOL_SHOW_LISTING_H

#include <jansson.h>
#include <kvkeep.h>

/* `name`, `session` and `label` belong to the snapshot. */
typedef struct listed {
    const char *name;
    const kvk_session *session; /* NULL if it is damaged */
    const char *label;          /* its metadata of that name, or NULL */
    char *damage;
    uint64_t shared_bytes;
} listed;

typedef struct listing {
    listed *at;
    size_t count;
} listing;

/* In the byte order of the names. Free it after a failure too. */
kvk_status listing_gather(kvk_snapshot *snapshot, listing *found);
void listing_free(listing *found);

/* Drops the entries that are not `wanted`. */
void listing_filter(listing *found, bool (*wanted)(const listed *entry));

json_t *listing_json(const listing *found);

/* KVK_DAMAGED, with their number, if any entries are. */
kvk_status listing_verdict(const listing *found);

#endif
