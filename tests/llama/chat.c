#include "llama/chat.h"

#include "support/random.h"

#include <inttypes.h>

static void must(place at, const char *call, kvk_status status)
{
    expect_status(at, call, status, KVK_OK, (const char *const[]){NULL});
}

chat chat_of(const char *session, int64_t tokens)
{
    chat talk = {.session = session};
    chat_say(&talk, tokens);
    return talk;
}

void chat_say(chat *talk, int64_t tokens)
{
    assert_that(talk->count + tokens <= (int64_t)COUNT(talk->ids), "the chat is too long");
    for (; tokens; tokens--, talk->count++)
        talk->ids[talk->count] =
            (llama_token)((mix(0, (uint64_t)talk->count) + talk->salt) % VOCABULARY);
}

void chat_mark(chat *talk)
{
    assert_that(talk->checkpoint_count < COUNT(talk->checkpoints), "too many checkpoints");
    talk->checkpoints[talk->checkpoint_count++] = talk->count;
}

void chat_part(chat *talk, int64_t count)
{
    talk->count = count;
    talk->salt++;
    while (talk->checkpoint_count && talk->checkpoints[talk->checkpoint_count - 1] > count)
        talk->checkpoint_count--;
}

kvk_llama_prompt chat_prompt(const chat *talk)
{
    kvk_llama_prompt prompt = kvk_llama_prompt_init(talk->session, talk->ids, talk->count);
    prompt.scope = talk->scope;
    prompt.checkpoints = talk->checkpoints;
    prompt.checkpoint_count = talk->checkpoint_count;
    return prompt;
}

logits decode_at(place at, const engine *running, chat *talk, int64_t tokens)
{
    chat_say(talk, tokens);
    must(at, "decode", kvk_llama_decode(running->adapter, talk->sequence, prompt_of(talk)));
    return engine_logits(running);
}

kvk_change save_at(place at, const engine *running, const chat *talk, kvk_llama_moment moment)
{
    kvk_change change;
    must(at, "save",
         kvk_llama_save(running->adapter, talk->sequence, prompt_of(talk), moment, NULL, &change));
    return change;
}

kvk_llama_reuse resume_at(place at, const engine *running, const chat *talk, int64_t more)
{
    chat longer = *talk;
    chat_say(&longer, more);
    const kvk_llama_reuse *reused;
    must(at, "resume",
         kvk_llama_resume(running->adapter, talk->sequence, prompt_of(&longer), &reused));
    return *reused;
}

kvk_status try_save(const engine *running, const chat *talk)
{
    return kvk_llama_save(running->adapter, talk->sequence, prompt_of(talk), KVK_LLAMA_TURN, NULL,
                          NULL);
}

void expect_miss(place at, const engine *running, const chat *talk, kvk_reason reason,
                 const char *words)
{
    kvk_llama_reuse reused = resume_at(at, running, talk, 1);
    if (reused.tokens != 0 || reused.reason != reason || !strstr(reused.why, words))
        fail_at(at, "%" PRId64 " tokens were reused, for reason %d: %s", reused.tokens,
                reused.reason, reused.why);
    if (!cells_are_empty(running, talk->sequence))
        fail_at(at, "something was left in the sequence");
}

void expect_takes(place at, const engine *running, const chat *talk, int64_t reused)
{
    chat longer = *talk;
    kvk_llama_reuse found = resume_at(at, running, talk, 1);
    if (found.tokens != reused)
        fail_at(at, "%" PRId64 " tokens were reused: %s", found.tokens, found.why);
    logits actual = decode_at(at, running, &longer, 1);
    expect_logits(at, actual, recompute(running, &longer), ROUNDING);
}

chat chat_saved(const engine *running, const char *session, int64_t tokens)
{
    chat talk = chat_of(session, 0);
    decode(running, &talk, tokens);
    save(running, &talk);
    return talk;
}

logits recompute(const engine *running, const chat *talk)
{
    llama_memory_clear(running->memory, true);
    engine_decode(running, 0, talk->ids, (kvk_range){0, talk->count});
    return engine_logits(running);
}

void expect_resumes(place at, const engine *restored, const engine *original, chat *talk,
                    float tolerance)
{
    kvk_llama_reuse reused = resume_at(at, restored, talk, 1);
    if (reused.tokens != talk->count)
        fail_at(at, "%" PRId64 " of %" PRId64 " tokens were reused: %s", reused.tokens, talk->count,
                reused.why);
    if (cells_digest(restored, talk->sequence) != cells_digest(original, talk->sequence))
        fail_at(at, "the restored cells differ from the original ones");
    logits expected = decode_at(at, original, talk, 1);
    expect_logits(at, decode_at(at, restored, talk, 0), expected, tolerance);
}
