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
static kvk_status read_all(txn *in, outlook *learnt, bool *sound)
{
    key prefix = key_kind(KIND_RETURNS);
    scan at;
    TRY(scan_begin(in, &at, &prefix));
    for (*sound = true; at.value.data;) {
        uint64_t kind = key_number(&at.key, 1);
        return_counts counts;
        if (kind >= PROMPT_KINDS || !unseal_into(&at.key, at.value, &counts, sizeof counts))
            *sound = false;
        else if (learnt)
            outlook_add(learnt, kind, &counts);
        TRY(scan_next(in, &at));
    }
    return KVK_OK;
}

kvk_status returns_load(txn *in, outlook *learnt)
{
    return read_all(in, learnt, &(bool){true});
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

kvk_status returns_add_return(txn *in, prompt_kind kind, int64_t age)
{
    return_counts counts;
    TRY(counts_get(in, kind_number(kind), &counts));
    counts_add_return(&counts, age);
    return counts_put(in, kind_number(kind), &counts);
}

kvk_status returns_check(txn *in)
{
    bool sound = true;
    TRY(read_all(in, NULL, &sound));
    return sound ? KVK_OK
                 : FAIL(KVK_DAMAGED,
                        "the store's counts of returning prompts are damaged; repair it");
}

kvk_status returns_clear(txn *in)
{
    key prefix = key_kind(KIND_RETURNS);
    return table_delete_prefix(in, &prefix);
}
