#include "llama/audit.h"

#include "llama/batch.h"
#include "llama/numbers.h"

enum {
    SPAN = 4,
    FEW = 48,
    FEW_WITHOUT_GOING_BACK = 128
};

static kvk_status compare(const kvk_llama *llama, const kvl_blob *held, kvl_blob *fresh,
                          kvk_range tokens)
{
    for (int64_t at = tokens.begin; at < tokens.end; at += SPAN) {
        kvk_range span = {max64(tokens.begin, min64(at, tokens.end - SPAN)),
                          min64(at + SPAN, tokens.end)};
        kvl_numbers stored, computed;
        TRY(kvl_numbers_take(llama, held, span, &fresh->memory, &stored));
        TRY(kvl_numbers_take(llama, fresh, span, &fresh->memory, &computed));
        double distance = kvl_numbers_distance(&stored, &computed);
        if (distance > kvl_rounding(llama))
            return FAIL(KVK_WRONG_MODEL,
                        "positions %" PRId64 "-%" PRId64 " are not what this context computes for "
                        "their tokens (%.2g apart, where rounding explains %.2g)",
                        span.begin, span.end - 1, distance, kvl_rounding(llama));
    }
    return KVK_OK;
}

static kvk_status go_back(const kvk_llama *llama, llama_seq_id id, const kvl_audit *audit,
                          int64_t position)
{
    llama_pos lowest = llama_memory_seq_pos_min(llama->cache, id);
    bool has_window = lowest >= 0 && lowest <= max64(position - llama->window, 0);
    if (position == 0 || kvl_goes_back(llama) || (llama->mapping.state_count == 0 && has_window))
        return llama_memory_seq_rm(llama->cache, id, position > 0 ? (llama_pos)position : -1, -1)
                   ? KVK_OK
                   : KVK_NOT_HELD;
    return audit->go_back ? audit->go_back(audit->context, position) : KVK_NOT_HELD;
}

static kvk_status check(kvk_llama *llama, llama_seq_id id, kvl_audit *audit, kvk_range tokens)
{
    kvk_status status = go_back(llama, id, audit, tokens.begin);
    audit->partial |= status == KVK_NOT_HELD;
    if (status != KVK_OK)
        return status == KVK_NOT_HELD ? KVK_OK : status;
    TRY(kvl_decode_trial(llama, id, audit->ids + tokens.begin, range_size(tokens), tokens.begin));
    kvl_blob fresh = {0};
    status = kvl_blob_take(llama, id, id == llama->scratch ? 0 : (llama_pos)tokens.begin, &fresh);
    if (status == KVK_OK)
        status = compare(llama, audit->held, &fresh, tokens);
    kvl_blob_free(&fresh);
    return status;
}

/* A context shift drops half of what follows the tokens that it keeps, however many those are. So
 * the first half of what now follows them was computed after other tokens, and one of the spans,
 * whose distances from the end double, lies in it. */
kvk_status kvl_audit_run(kvk_llama *llama, llama_seq_id id, void *context)
{
    kvl_audit *audit = context;
    kvk_range tokens = audit->tokens;
    if (!kvl_goes_back(llama) && tokens.end <= FEW_WITHOUT_GOING_BACK)
        return check(llama, id, audit, (kvk_range){0, tokens.end});
    if (range_size(tokens) <= FEW)
        return check(llama, id, audit, tokens);
    for (int64_t back = SPAN; back < range_size(tokens) - SPAN; back *= 2)
        TRY(check(llama, id, audit, (kvk_range){tokens.end - back, tokens.end - back + SPAN}));
    return check(llama, id, audit, (kvk_range){tokens.begin, tokens.begin + SPAN});
}
