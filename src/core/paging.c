#include "core/paging.h"

#include "base/arguments.h"
#include "base/ranges.h"

kvk_status paging_check(const kvk_pages *pages)
{
    kvk_pages taken = kvk_pages_init(NULL, 0);
    TRY(options_take(&taken, pages, "kvk_pages"));
    if (pages->size != taken.size)
        return FAIL(KVK_INVALID, "this kvk_pages has no valid size; start from kvk_pages_init()");
    if (pages->page_tokens <= 0 || pages->pool_pages <= 0)
        return FAIL(KVK_INVALID,
                    "the pool has %" PRId64 " pages of %" PRId64 " tokens; both must be above 0",
                    pages->pool_pages, pages->page_tokens);
    if (pages->first < 0)
        return FAIL(KVK_INVALID,
                    "the block table begins at position %" PRId64 ", but that must be 0 or more",
                    pages->first);
    if (pages->table_count > 0)
        REQUIRE(pages->table);
    REQUIRE(pages->page_strides);
    return KVK_OK;
}

static kvk_status range_cover(const kvk_pages *pages, kvk_range positions)
{
    int64_t last = (positions.end - 1 - pages->first) / pages->page_tokens;
    if (positions.begin < pages->first || (uint64_t)last >= pages->table_count)
        return FAIL(KVK_INVALID,
                    "the block table has %zu pages of %" PRId64 " tokens from position %" PRId64
                    " on, but must cover positions %s",
                    pages->table_count, pages->page_tokens, pages->first,
                    range_describe(positions).text);
    for (int64_t i = (positions.begin - pages->first) / pages->page_tokens; i <= last; i++)
        if (pages->table[i] < 0 || pages->table[i] >= pages->pool_pages)
            return FAIL(KVK_INVALID,
                        "position %" PRId64 " needs entry %" PRId64 " of the block table, which is "
                        "%" PRId32 "; give a page of the pool, from 0 to %" PRId64,
                        max64(pages->first + i * pages->page_tokens, positions.begin), i,
                        pages->table[i], pages->pool_pages - 1);
    return KVK_OK;
}

kvk_status paging_cover(const kvk_pages *pages, const kvk_ranges *positions)
{
    for (size_t i = 0; i < positions->count; i++)
        TRY(range_cover(pages, positions->at[i]));
    return KVK_OK;
}

kvk_status paging_stride_check(const kvk_pages *pages, size_t index, const kvk_tensor *tensor)
{
    if (pages->page_strides[index] == 0 && pages->pool_pages > 1)
        return FAIL(KVK_INVALID,
                    "the page stride of \"%s\" is 0; give the bytes from one page to the next",
                    tensor->name);
    return KVK_OK;
}

page_run paging_cut(const kvk_pages *pages, size_t index, kvk_range positions)
{
    if (!pages)
        return (page_run){0, positions.begin, range_size(positions)};
    int64_t at = positions.begin - pages->first, slot = at % pages->page_tokens;
    return (page_run){pages->table[at / pages->page_tokens] * pages->page_strides[index], slot,
                      min64(pages->page_tokens - slot, range_size(positions))};
}
