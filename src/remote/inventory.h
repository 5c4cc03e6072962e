/* What a collection knows of a bucket: its objects, its sessions, and which use which. */
#ifndef KVR_REMOTE_INVENTORY_H
#define KVR_REMOTE_INVENTORY_H

#include "remote/claims.h"

/* An object or a manifest. */
typedef struct kvr_item {
    kvr_hash name; /* as a claim has it */
    uint64_t size; /* of an object */
    int64_t modified_ms;
    int64_t age_ms; /* by the server's clock; 0 if it tells none */
    bool removed;
    bool retained;                      /* as an old version */
    bool unsure;                        /* a DELETE may still land */
    _Atomic size_t users;               /* of an object */
    bool orphaned;                      /* the collection deleted its last user */
    struct kvr_listed_session *session; /* of a manifest */
} kvr_item;

typedef struct kvr_listed_session {
    char name[KVK_MAX_NAME + 1];
    char etag[KVR_MAX_ETAG + 1];
    bool present, pinned, unnamed;
    kvr_item **objects;
    size_t object_count;
} kvr_listed_session;

/* Sorted by name. */
typedef struct kvr_items {
    kvr_item *at;
    size_t count, room;
} kvr_items;

typedef struct kvr_inventory {
    kvr_items objects, manifests;
    kvr_names wanted; /* by pushes: claimed, or published since the inventory was taken */
} kvr_inventory;

/* Fails if any manifest cannot be read. Free it after a failure too. */
kvk_status kvr_inventory_take(const kvr_call *call, kvr_inventory *inventory);

typedef kvk_status kvr_session_task(const kvr_call *call, const char *session);

/* Brings `wanted` up to date, and gives each session in it to `task`, unless that is NULL. */
kvk_status kvr_inventory_renew(const kvr_call *call, kvr_inventory *inventory,
                               kvr_session_task *task);

void kvr_inventory_free(kvr_inventory *inventory);

#endif
