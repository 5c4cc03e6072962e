/* What the store has learnt of each kind of prompt. It is only a hint, so damaged counts start
 * again from nothing. */
#ifndef KVK_STORAGE_INDEX_RETURNS_H
#define KVK_STORAGE_INDEX_RETURNS_H

#include "core/outlook.h"
#include "storage/env/table.h"

/* `learnt` is all zeros. */
kvk_status returns_load(txn *in, outlook *learnt);

kvk_status returns_add_prompt(txn *in, prompt_kind kind);
kvk_status returns_remove_prompt(txn *in, prompt_kind kind);
kvk_status returns_add_return(txn *in, prompt_kind kind, int64_t age);

/* Fails if a record is damaged. */
kvk_status returns_check(txn *in);

kvk_status returns_clear(txn *in);

#endif
