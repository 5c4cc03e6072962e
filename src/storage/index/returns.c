#include "storage/index/returns.h"

static kvk_status counts_get(txn *in, size_t kind, return_counts *counts)
{
    key name = key_id(KIND_RETURNS, kind);
    slice value;
    TRY(table_get(in, &name, &value));
    if (!unseal_into(&name, value, counts, sizeof *counts))
        *counts = (return_counts){0};
    return KVK_OK;
}

static kvk_status counts_put(txn *in, size_t kind, const return_counts *counts)
{
    key name = key_id(KIND_RETURNS, kind);
    return table_put_sealed(in, &name, counts, sizeof *counts);
}

/* Reads the sound records, and says whether there are no others. */
static kvk_status read_all(txn *in, return_counts *kinds, bool *sound)
{
    key prefix = key_kind(KIND_RETURNS);
    scan at;
    memset(kinds, 0, PROMPT_KINDS * sizeof *kinds);
    TRY(scan_begin(in, &at, &prefix));
    for (*sound = true; at.value.data;) {
        uint64_t kind = key_number(&at.key, 1);
        *sound &=
            kind < PROMPT_KINDS && unseal_into(&at.key, at.value, &kinds[kind], sizeof *kinds);
        TRY(scan_next(in, &at));
    }
    return KVK_OK;
}

kvk_status returns_load(txn *in, outlook *learnt)
{
    TRY(read_all(in, learnt->kinds, &(bool){true}));
    outlook_complete(learnt);
    return KVK_OK;
}

kvk_status returns_add_prompt(txn *in, prompt_kind kind)
{
    return_counts counts;
    TRY(counts_get(in, kind_number(kind), &counts));
    counts_add_prompt(&counts);
    return counts_put(in, kind_number(kind), &counts);
}

kvk_status returns_remove_prompt(txn *in, prompt_kind kind)
{
    return_counts counts;
    TRY(counts_get(in, kind_number(kind), &counts));
    counts_remove_prompt(&counts);
    return counts_put(in, kind_number(kind), &counts);
}

kvk_status returns_add_return(txn *in, prompt_kind kind, int64_t used)
{
    return_counts counts;
    TRY(counts_get(in, kind_number(kind), &counts));
    counts_add_return(&counts, in->totals.revision - used);
    return counts_put(in, kind_number(kind), &counts);
}

kvk_status returns_check(txn *in)
{
    return_counts kinds[PROMPT_KINDS];
    bool sound = true;
    TRY(read_all(in, kinds, &sound));
    return sound ? KVK_OK
                 : FAIL(KVK_DAMAGED,
                        "the store's counts of returning prompts are damaged; repair it");
}

kvk_status returns_clear(txn *in)
{
    key prefix = key_kind(KIND_RETURNS);
    return table_delete_prefix(in, &prefix);
}
