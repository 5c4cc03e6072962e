/* Comparing what a session holds with the pattern that was written to it.
 *
 * These return the status of a read that failed, or CONTENT_DIFFERS, and leave
 * the details in kvk_error(). A test of damage can thus tell an error from wrong
 * numbers. `salts` has one for each position, or is NULL if all are 0. */
#ifndef TESTS_CONTENT_H
#define TESTS_CONTENT_H

#include "support/buffers.h"

/* No read gives this status. */
#define CONTENT_DIFFERS KVK_CONFLICT

#define CHECKED(call)                                                                              \
    do {                                                                                           \
        kvk_status checked_status = (call);                                                        \
        if (checked_status != KVK_OK)                                                              \
            return checked_status;                                                                 \
    } while (0)

/* One kvk_read_layer(), or with a NULL layer one kvk_read(). It also compares
 * the gaps between the rows, which the read must leave alone. */
kvk_status compare_read(const kvk_session *session, const kvk_layer *layer, const kvk_range *range,
                        const uint32_t *salts, arrangement form);

/* Walks every view of a layer, and checks their alignment too. */
kvk_status compare_views(const kvk_session *session, const kvk_layer *layer, const uint32_t *salts);

/* All rows, a few MiB at a time, and the ids, coordinates and state. */
kvk_status compare_content(const kvk_session *session, const uint32_t *salts, uint32_t state_salt);

#endif
