#include "storage/env/ghosts.h"

#include <stdlib.h>

#define GHOSTS (1U << 15U)

kvk_status ghosts_add(ghost **ghosts, ghost added)
{
    if (!*ghosts && !(*ghosts = calloc(GHOSTS, sizeof added)))
        return FAIL_MEMORY();
    (*ghosts)[added.fingerprint % GHOSTS] = added;
    return KVK_OK;
}

bool ghosts_take(ghost *ghosts, uint32_t fingerprint, ghost *found)
{
    ghost *place = &ghosts[fingerprint % GHOSTS];
    if (place->fingerprint != fingerprint)
        return false;
    *found = *place;
    place->fingerprint = 0;
    return true;
}
