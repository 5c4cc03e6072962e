/* Logits depend on how tokens are batched. So that a resumed answer goes on exactly as it would
 * have, batches end at fixed positions, saves fall between batches, and an answer's tokens are
 * always decoded one by one. */
#include "answer.h"

#include "common/command.h"
#include "common/memory.h"
#include "draft.h"
#include "prompt.h"

#include <stdlib.h>

enum {
    BATCH_TOKENS = 512
};

atomic_bool answer_stop;

typedef struct writing {
    chat *talk;
    listener to;
    answer_report *report;
    kvk_llama_prompt *question;
    draft answer;
    double saved_at;
} writing;

static bool is_stopped(void *unused)
{
    (void)unused;
    return answer_stop;
}

static kvk_status tell(const writing *work, const char *text)
{
    return work->to.text && *text ? work->to.text(text) : KVK_OK;
}

static kvk_status decode_to(writing *work, int64_t count)
{
    kvk_llama_prompt prompt = prompt_front(work->talk, work->question, count);
    kvk_status status = kvk_llama_decode(work->talk->engine->adapter, 0, &prompt);
    work->talk->decoded = status == KVK_OK ? count : 0;
    return status;
}

static kvk_status save(writing *work, kvk_llama_moment moment)
{
    kvk_llama_prompt prompt = prompt_front(work->talk, work->question, work->talk->decoded);
    kvk_status status = chat_save(work->talk, &prompt, moment);
    work->saved_at = chat_clock();
    return status;
}

static bool save_is_due(const writing *work)
{
    return (chat_clock() - work->saved_at) * 1000 >= (double)work->talk->save_ms;
}

static int64_t next_checkpoint(const writing *work)
{
    const kvk_llama_prompt *question = work->question;
    for (size_t i = 0; i < question->checkpoint_count; i++)
        if (question->checkpoints[i] > work->talk->decoded)
            return engine_needs_checkpoints(work->talk->engine) ? question->checkpoints[i]
                                                                : INT64_MAX;
    return INT64_MAX;
}

static kvk_status read_batch(writing *work)
{
    int64_t decoded = work->talk->decoded;
    int64_t checkpoint = next_checkpoint(work);
    int64_t end = (decoded / BATCH_TOKENS + 1) * BATCH_TOKENS;
    end = end < checkpoint ? end : checkpoint;
    /* A save at the very end would have the last token decoded again, and alone. */
    if (end >= work->question->count)
        return decode_to(work, work->question->count);
    TRY(decode_to(work, end));
    if (end == checkpoint)
        return save(work, KVK_LLAMA_CHECKPOINT);
    return save_is_due(work) ? save(work, KVK_LLAMA_TOKEN) : KVK_OK;
}

/* Decodes all that is in hand, unless it is stopped. */
static kvk_status catch_up(writing *work)
{
    chat *talk = work->talk;
    kvk_status status = KVK_OK;
    llama_set_abort_callback(talk->engine->context, is_stopped, NULL);
    while (status == KVK_OK && talk->decoded < talk->count && !answer_stop)
        status = talk->decoded < work->question->count ? read_batch(work)
                                                       : decode_to(work, talk->decoded + 1);
    llama_set_abort_callback(talk->engine->context, NULL, NULL);
    return status == KVK_CANCELLED ? KVK_OK : status;
}

static const char *reason_to_end(const writing *work)
{
    if ((int64_t)work->answer.count >= work->talk->max_tokens)
        return "max_tokens";
    return answer_stop ? "interrupted" : NULL;
}

/* The transcript is saved one token ahead of the cache, and resuming leaves that token over. */
static kvk_status generate(writing *work)
{
    chat *talk = work->talk;
    const engine *model = talk->engine;
    while (!(work->report->ending = reason_to_end(work))) {
        if (talk->decoded < talk->count)
            TRY(decode_to(work, talk->count));
        llama_token id = llama_sampler_sample(model->sampler, model->context, -1);
        if (llama_vocab_is_eog(model->vocab, id)) {
            work->report->ending = "end";
            break;
        }
        prompt_extend(talk, &id, 1);
        work->report->generated++;
        const char *text = draft_add(&work->answer, id);
        if (save_is_due(work)) {
            draft_record(&work->answer, &talk->said);
            TRY(save(work, KVK_LLAMA_TOKEN));
        }
        TRY(tell(work, text));
    }
    return KVK_OK;
}

/* Another vocabulary's tokens cannot be continued, but their words stay. */
static kvk_status keep_as_it_is(writing *work)
{
    char *text = transcript_unfinished(&work->talk->said);
    transcript_add(&work->talk->said, text);
    work->report->ending = "other_model";
    kvk_status status = tell(work, text);
    free(text);
    return status == KVK_OK ? chat_commit(work->talk) : status;
}

static kvk_status write_answer(writing *work)
{
    chat *talk = work->talk;
    if (json_object_size(talk->said.edits) > 0)
        TRY(chat_commit(talk));
    if (!draft_recall(&work->answer, &talk->said))
        return keep_as_it_is(work);
    TRY(prompt_render(talk, &work->question));
    TRY(prompt_resume(talk, work->question, work->answer.ids, work->answer.count));
    work->report->reused = talk->decoded;
    work->report->computed = talk->count - talk->decoded;
    work->report->recalled = (int64_t)work->answer.count;
    if (work->to.resumed)
        work->to.resumed(talk);
    TRY(tell(work, draft_text(&work->answer)));
    work->saved_at = chat_clock();
    TRY(catch_up(work));
    TRY(generate(work));
    transcript_add(&talk->said, draft_text(&work->answer));
    return talk->decoded > work->report->reused ? save(work, KVK_LLAMA_TURN) : chat_commit(talk);
}

kvk_status answer_write(chat *talk, listener to, answer_report *report)
{
    writing work = {.talk = talk, .to = to, .report = report, .answer.vocab = talk->engine->vocab};
    *report = (answer_report){0};
    kvk_status status = write_answer(&work);
    kvk_llama_prompt_free(work.question);
    draft_free(&work.answer);
    return status;
}
