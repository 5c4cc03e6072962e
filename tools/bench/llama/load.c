/* Resuming from a store, against llama.cpp's own load of the same state from a file. Both read from
 * the page cache, into an empty sequence. */
#include "workloads.h"

#include <stdlib.h>

typedef struct trial {
    struct llama_context *context;
    kvk_llama *adapter; /* NULL for the file */
    const kvk_llama_prompt *prompt;
    path file;
    llama_token *ids;
    uint8_t *expected, *loaded;
    size_t bytes;
} trial;

static void resume(const trial *work)
{
    const kvk_llama_reuse *reused = NULL;
    must(kvk_llama_resume(work->adapter, 0, work->prompt, &reused));
    if (reused->tokens != work->prompt->count - 1)
        die("not all was resumed: %s", reused->why);
}

static double load(void *context)
{
    const trial *work = context;
    size_t count = (size_t)work->prompt->count;
    llama_memory_clear(llama_get_memory(work->context), true);
    double start = seconds_now();
    if (work->adapter)
        resume(work);
    else if (!llama_state_seq_load_file(work->context, work->file.text, 0, work->ids, count,
                                        &count))
        die("llama.cpp cannot load its file");
    double took = seconds_now() - start;
    if (llama_state_seq_get_data(work->context, work->loaded, work->bytes, 0) != work->bytes ||
        memcmp(work->loaded, work->expected, work->bytes) != 0)
        die("what was loaded differs from what was saved");
    return took;
}

static void save_file(trial *work)
{
    size_t count = (size_t)work->prompt->count;
    path directory = scratch_directory();
    work->file = path_join(&directory, "state");
    work->ids = allocate(count * sizeof *work->ids);
    work->bytes = llama_state_seq_get_size(work->context, 0);
    work->expected = allocate(work->bytes);
    work->loaded = allocate(work->bytes);
    if (!llama_state_seq_get_data(work->context, work->expected, work->bytes, 0) ||
        !llama_state_seq_save_file(work->context, work->file.text, 0, work->prompt->ids, count - 1))
        die("llama.cpp cannot save its state");
}

void bench_load(bench *run, const kvk_llama_prompt *prompt)
{
    trial scratch = {run->engine.context, run->engine.adapter, .prompt = prompt};
    resume(&scratch);
    save_file(&scratch);
    trial file = scratch, plain = scratch;
    file.adapter = NULL;
    file.context = plain.context = run->plain;
    kvk_llama_options options = kvk_llama_options_init(run->model_path, &run->engine.params);
    options.all_declared = true;
    llama_memory_clear(llama_get_memory(run->plain), true);
    must(kvk_llama_open(run->store, run->plain, &options, &plain.adapter));

    const rival rivals[] = {
        {"kvkeep", load, &scratch}, {"kvkeep", load, &plain}, {"llama.cpp's file", load, &file}};
    figure figures[COUNT(rivals)];
    measure(rivals, COUNT(rivals), 5 * run->rounds, SECONDS, figures);
    results_add(figures[0], figures[2], AT_MOST, 1.2, "Load of %d tokens", run->prompt_tokens);
    results_add(figures[1], figures[2], AT_MOST, 1.2, "The same, with no scratch sequence");
    kvk_llama_close(plain.adapter);
    free(scratch.ids);
    free(scratch.expected);
    free(scratch.loaded);
}
