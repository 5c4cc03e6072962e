#include "support/model_checkpoints.h"

const model_checkpoint *model_checkpoint_at(const model_session *session, int64_t position)
{
    for (size_t i = 0; i < session->checkpoint_count; i++)
        if (session->checkpoints[i].position == position)
            return &session->checkpoints[i];
    return NULL;
}

void model_checkpoint_take(model_session *session, uint32_t label)
{
    const model_checkpoint *old = model_checkpoint_at(session, session->position);
    if (old && !label)
        label = old->label;
    session->checkpoint_count += !old;
    session->checkpoints[session->checkpoint_count - 1] =
        (model_checkpoint){session->position, label, session->state_salt};
}

void model_checkpoint_drop(model_session *session, int64_t position)
{
    size_t count = 0;
    for (size_t i = 0; i < session->checkpoint_count; i++)
        if (session->checkpoints[i].position != position)
            session->checkpoints[count++] = session->checkpoints[i];
    session->checkpoint_count = count;
}

void model_checkpoints_forget(model_session *session)
{
    for (size_t i = session->checkpoint_count; i-- > 0;) {
        int64_t position = session->checkpoints[i].position;
        if (position > session->position || !session->kept[position - 1])
            model_checkpoint_drop(session, position);
    }
}

/* The gap that one would leave is measured against its distance from the newest. */
static bool missed_less(const model_checkpoint *a, const model_checkpoint *b, int64_t newest)
{
    if (!a->label != !b->label)
        return !a->label;
    return (a[1].position - a[-1].position) * (newest - b[-1].position) <
           (b[1].position - b[-1].position) * (newest - a[-1].position);
}

void model_checkpoints_thin(model_session *session)
{
    while (session->checkpoint_count > session->max_checkpoints) {
        const model_checkpoint *newest = &session->checkpoints[session->checkpoint_count - 1];
        const model_checkpoint *least = &session->checkpoints[1];
        for (const model_checkpoint *other = least + 1; other < newest; other++)
            if (missed_less(other, least, newest->position))
                least = other;
        model_checkpoint_drop(session, least->position);
    }
}
