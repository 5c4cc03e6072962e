#include "session/write/plan.h"

#include "core/layout.h"
#include "core/model.h"
#include "core/paging.h"
#include "storage/index/lookup.h"
#include "storage/index/metadata.h"

static kvk_status optional_check(int64_t number, const char *what)
{
    if (number < KVK_UNSET)
        return FAIL(KVK_INVALID, "%s is %" PRId64 ", but must be 0 or more", what, number);
    return KVK_OK;
}

static kvk_status numbers_check(const kvk_update *update)
{
    if (update->flags & ~(uint32_t)(KVK_EXPECT_NEW | KVK_REPLACE | KVK_DRY_RUN | KVK_CHECKPOINT |
                                    KVK_CONTINUE | KVK_OWN_ROWS | KVK_PIN | KVK_UNPIN))
        return FAIL(KVK_INVALID, "the update has unknown flags, %#" PRIx32, update->flags);
    if (update->tokens < 0)
        return FAIL(KVK_INVALID, "the number of tokens is %" PRId64 ", but must be 0 or more",
                    update->tokens);
    if (update->window <= 0)
        return FAIL(KVK_INVALID,
                    "the window is %" PRId64 ", but must be above 0; for none, give KVK_NO_WINDOW",
                    update->window);
    TRY(optional_check(update->sinks, "the number of sinks"));
    TRY(optional_check(update->expect_position, "the expected position"));
    TRY(optional_check(update->expect_revision, "the expected revision"));
    TRY(optional_check(update->rewind_to, "the position to rewind to"));
    TRY(optional_check(update->state_position, "the state's position"));
    return optional_check(update->inexact_from, "inexact_from");
}

static kvk_status source_check(const kvk_update *update)
{
    bool windowed = update->window != KVK_NO_WINDOW;
    if (update->history && windowed)
        return FAIL(KVK_INVALID, "give a history or a window, not both");
    if (!update->source)
        return KVK_OK;
    REQUIRE(update->source->fetch);
    if (update->inputs || update->pages || (update->ids && update->source->has_ids) ||
        (update->state && update->source->has_state))
        return FAIL(KVK_INVALID, "give rows, ids and state in buffers or from a source, not both");
    if (update->source->has_ids && windowed)
        return FAIL(KVK_INVALID,
                    "a source with ids takes no window; give a history, or trim later");
    return KVK_OK;
}

static kvk_status checkpoints_check(const kvk_update *update)
{
    int64_t most = update->max_checkpoints;
    TRY(optional_check(update->drop_checkpoint, "the position of the checkpoint to remove"));
    if (most > KVK_MAX_CHECKPOINTS || update->checkpoint_count > KVK_MAX_CHECKPOINTS)
        return FAIL(KVK_LIMIT, "that is past the limit of %d checkpoints", KVK_MAX_CHECKPOINTS);
    if (most != KVK_UNSET && most < 2)
        return FAIL(KVK_INVALID, "a session must be allowed at least 2 checkpoints, not %" PRId64,
                    most);
    if (update->checkpoint_label)
        TRY(text_check(update->checkpoint_label, KVK_MAX_NAME, "the checkpoint's label"));
    for (size_t i = 0; i < update->checkpoint_count; i++) {
        REQUIRE(update->checkpoints);
        const kvk_checkpoint *copied = &update->checkpoints[i];
        if (copied->position <= (i > 0 ? copied[-1].position : 0))
            return FAIL(KVK_INVALID, "the positions of checkpoints must be above 0, and ascend");
        if (copied->label)
            TRY(text_check(copied->label, KVK_MAX_NAME, "a checkpoint's label"));
    }
    return KVK_OK;
}

kvk_status update_check(const kvk_update *update)
{
    TRY(numbers_check(update));
    TRY(source_check(update));
    TRY(checkpoints_check(update));
    if ((update->flags & KVK_PIN) && (update->flags & KVK_UNPIN))
        return FAIL(KVK_INVALID, "give KVK_PIN or KVK_UNPIN, not both");
    if (update->scope)
        TRY(text_check(update->scope, KVK_MAX_NAME, "the scope"));
    if ((update->flags & KVK_REPLACE) && !update->layout)
        return FAIL(KVK_INVALID, "replacing a session needs a layout");
    if (update->state_position != KVK_UNSET && !update_has_state(update))
        return FAIL(KVK_INVALID, "the update has a position for its state, but no state");
    if (update->pages)
        TRY(paging_check(update->pages));
    if (update->model)
        TRY(model_check(update->model));
    if (update->layout)
        TRY(layout_check(update->layout));
    return metadata_check(update->metadata, update->metadata_count);
}
