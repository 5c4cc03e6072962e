#include "workloads.h"

#include "common/text.h"
#include "common/values.h"

#include <getopt.h>
#include <stdio.h>

static int usage(FILE *to, int status)
{
    (void)fputs("Usage: kvkeep-bench-llama MODEL.gguf [--quick] [--rounds N] [--threads N]\n"
                "                          [--dir DIR] [--json FILE]\n\n"
                "Measures a load, the time to the first token after it, and what the chat's\n"
                "saving costs. A durable store is made under DIR (the current directory by\n"
                "default) and removed. --quick has short prompts and answers, so it misses the\n"
                "targets.\n",
                to);
    return status;
}

static void run_all(bench *run, const engine_settings *settings, const char *directory)
{
    text_init();
    must(engine_load(&run->engine, settings));
    scratch_begin(directory);
    must(kvk_open(scratch_directory().text, NULL, &run->store));
    must(engine_attach(&run->engine, settings, run->store));
    if (!(run->plain = llama_init_from_model(run->engine.model, run->engine.params)))
        die("llama.cpp cannot make a second context");
    bench_first_token(run);
    bench_generation(run);
    llama_free(run->plain);
    engine_close(&run->engine);
    kvk_close(run->store);
}

int main(int argc, char **argv)
{
    static const struct option options[] = {{"quick", no_argument, NULL, 'q'},
                                            {"rounds", required_argument, NULL, 'r'},
                                            {"threads", required_argument, NULL, 't'},
                                            {"dir", required_argument, NULL, 'd'},
                                            {"json", required_argument, NULL, 'j'},
                                            {"help", no_argument, NULL, 'h'},
                                            {0}};
    engine_settings settings = ENGINE_DEFAULTS;
    settings.temperature = 0;
    settings.context = 4096;
    bool quick = false;
    int64_t rounds = 7;
    const char *directory = ".";
    const char *json_path = NULL;
    for (int option = 0; (option = getopt_long(argc, argv, "h", options, NULL)) != -1;) {
        if (option == 'q')
            quick = true;
        else if (option == 'r' || option == 't')
            must(parse_positive(optarg, option == 'r' ? &rounds : &settings.threads));
        else if (option == 'd')
            directory = optarg;
        else if (option == 'j')
            json_path = optarg;
        else
            return option == 'h' ? usage(stdout, 0) : usage(stderr, 2);
    }
    if (optind != argc - 1 || rounds > 1000 || settings.threads > GGML_MAX_N_THREADS)
        return usage(stderr, 2);
    settings.model_path = argv[optind];
    bench run = {.model_path = settings.model_path,
                 .rounds = (size_t)rounds,
                 .prompt_tokens = quick ? 128 : 2048,
                 .answer_tokens = quick ? 32 : 256};
    run_all(&run, &settings, directory);
    if (json_path)
        results_write(json_path);
    return 0;
}
