/* The prompts that this process evicted lately, so that it learns when one is asked for again. They
 * never reach the disk, where they would outlive what was deleted. Only the writer uses them. */
#ifndef KVK_STORAGE_ENV_GHOSTS_H
#define KVK_STORAGE_ENV_GHOSTS_H

#include "core/error.h"
#include "core/outlook.h"

typedef struct ghost {
    uint32_t fingerprint; /* 0 for none */
    prompt_kind kind;
    int64_t tokens;
    int64_t used;
} ghost;

/* *ghosts is NULL at first, and is for free(). A new one may take the place of any other. */
kvk_status ghosts_add(ghost **ghosts, ghost added);

/* Finds one, and forgets it. */
bool ghosts_take(ghost *ghosts, uint32_t fingerprint, ghost *found);

#endif
