#include "stages.h"

#include "storage/env/txn.h"

static kvk_status copy_count(txn *in, void *count)
{
    *(uint64_t *)count = in->totals.stages;
    return KVK_OK;
}

kvk_status count_stages(kvk_store *handle, uint64_t *count)
{
    return txn_read(handle, copy_count, count);
}
