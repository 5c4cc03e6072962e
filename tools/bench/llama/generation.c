/* The chat's own code writing an answer, against a bare loop of llama.cpp's. The time is from the
 * first token on, and includes the chat's last save. */
#include "workloads.h"

#include "answer.h"

#include <math.h>

typedef struct trial {
    chat talk;
    struct llama_context *plain;
    double started, saves_before; /* at the first token */
    double took, saving;          /* of the latest answer */
} trial;

static const char *endless_name(const struct llama_sampler *sampler)
{
    (void)sampler;
    return "endless";
}

/* Greedy, but it never ends the answer, and it notes when it is first asked. */
static void endless_apply(struct llama_sampler *sampler, llama_token_data_array *choices)
{
    trial *work = sampler->ctx;
    if (work->started == 0) {
        work->started = seconds_now();
        work->saves_before = work->talk.save_seconds;
    }
    float best = -INFINITY;
    for (size_t i = 0; i < choices->size; i++)
        if (choices->data[i].logit > best &&
            !llama_vocab_is_eog(work->talk.engine->vocab, choices->data[i].id)) {
            best = choices->data[i].logit;
            choices->selected = (int64_t)i;
        }
}

static double with_saves(void *context)
{
    trial *work = context;
    answer_report report;
    work->started = 0;
    work->talk.decoded = 0;
    transcript_cut(&work->talk.said, 1);
    must(answer_write(&work->talk, (listener){0}, &report));
    work->took = seconds_now() - work->started;
    work->saving = work->talk.save_seconds - work->saves_before;
    if (report.generated != work->talk.max_tokens)
        die("the answer ended early");
    return work->took;
}

static double its_saves(void *context)
{
    return ((const trial *)context)->saving;
}

static double without_saves(void *context)
{
    trial *work = context;
    const engine *model = work->talk.engine;
    llama_memory_clear(llama_get_memory(work->plain), true);
    decode_plainly(work->plain, work->talk.ids,
                   (int32_t)(work->talk.count - work->talk.max_tokens));
    work->started = 0;
    llama_token id = llama_sampler_sample(model->sampler, work->plain, -1);
    for (int64_t i = 1; i < work->talk.max_tokens; i++) {
        decode_plainly(work->plain, &id, 1);
        id = llama_sampler_sample(model->sampler, work->plain, -1);
    }
    return seconds_now() - work->started;
}

void bench_generation(bench *run)
{
    static struct llama_sampler_i endless = {.name = endless_name, .apply = endless_apply};
    engine model = run->engine;
    trial work = {.plain = run->plain,
                  .talk = {.store = run->store,
                           .engine = &model,
                           .max_tokens = run->answer_tokens,
                           .save_ms = DEFAULT_SAVE_MS}};
    model.sampler = llama_sampler_init(&endless, &work);
    must(chat_read(&work.talk, "generation"));
    transcript_add(&work.talk.said, "Tell a long story about a lighthouse.");

    const rival rivals[] = {{"saving", with_saves, &work},
                            {"in saves", its_saves, &work},
                            {"not saving", without_saves, &work}};
    figure figures[COUNT(rivals)];
    measure(rivals, COUNT(rivals), run->rounds, SECONDS, figures);
    results_add(figures[0], figures[2], AT_MOST, 1.03, "Answer of %d tokens", run->answer_tokens);
    results_add(figures[1], figures[0], AT_MOST, 0.03, "Share of that answer spent in saves");
    chat_close(&work.talk);
    llama_sampler_free(model.sampler);
}
