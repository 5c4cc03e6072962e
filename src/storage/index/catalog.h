/* The store's lists of sessions: by name, by id, and by their last use.
 *
 * The order of use is divided into lists (session/use.h). A step only notes its use in the header:
 * the session keeps its old place until it is chosen for eviction there, and is then moved. */
#ifndef KVK_STORAGE_INDEX_CATALOG_H
#define KVK_STORAGE_INDEX_CATALOG_H

#include "storage/env/table.h"

typedef struct listing {
    uint64_t id;
    uint16_t list;
    int64_t filed; /* its place in that list; never later than its last use */
    char name[KVK_MAX_NAME + 1];
} listing;

/* The time of a use now, which rises with each revision; and about how many resumes ago one was. */
int64_t use_clock(const totals *sums);
int64_t use_age(const totals *sums, int64_t used);

listing listing_of(uint64_t id, const char *name, int64_t filed);

/* The id of the session with this name, or 0. */
kvk_status name_find(txn *in, const char *name, uint64_t *id);
kvk_status name_parse(const key *name, slice value, uint64_t *id);

/* The listing of an id. Its id is 0 if there is none. */
kvk_status catalog_find(txn *in, uint64_t id, listing *found);

/* Files a new name in all three lists. */
kvk_status catalog_add(txn *in, const listing *added);

/* Files a session by id and by use alone. */
kvk_status catalog_put(txn *in, const listing *added);

/* Takes a session out of all three lists, as far as they can be read. `id` may be 0. */
kvk_status catalog_remove(txn *in, uint64_t id, const char *name);

/* Gives a listed session another place in the order of use. */
kvk_status catalog_move(txn *in, listing *moved, uint16_t list, int64_t filed);

typedef struct use_place {
    uint16_t list;
    int64_t filed;
    uint64_t id;
} use_place;

/* Go to the next and the previous place that is taken. If there is none, the id is 0. */
kvk_status uses_after(txn *in, use_place *place);
kvk_status uses_before(txn *in, use_place *place);

kvk_status uses_remove(txn *in, const use_place *place);

/* Checks that a session is filed by id and by use, and then that no others are. */
kvk_status catalog_check(txn *in, uint64_t id, const char *name, int64_t used);
kvk_status catalog_check_counts(txn *in);

/* Empties the lists by id and by use. */
kvk_status catalog_clear(txn *in);

#endif
