/* Resumes a prompt with the model in its argument, saves it, and prints how much it reused. */
#include <kvkeep_llama.h>
#include <stdio.h>

int main(int argc, char **argv)
{
    if (argc != 2)
        return 2;
    struct llama_context_params params = llama_context_default_params();
    params.n_threads = params.n_threads_batch = 1;
    struct llama_model *model = llama_model_load_from_file(argv[1], llama_model_default_params());
    struct llama_context *context = llama_init_from_model(model, params);

    const llama_token ids[] = {10, 20, 30, 40};
    kvk_llama_prompt prompt = kvk_llama_prompt_init("chat", ids, 4);
    kvk_llama_options options = kvk_llama_options_init(argv[1], &params);
    kvk_store *store = NULL;
    kvk_llama *llama = NULL;
    const kvk_llama_reuse *reused = NULL;
    bool failed = kvk_open("store", NULL, &store) ||
                  kvk_llama_open(store, context, &options, &llama) ||
                  kvk_llama_resume(llama, 0, &prompt, &reused) ||
                  printf("%d\n", (int)reused->tokens) < 0 || kvk_llama_decode(llama, 0, &prompt) ||
                  kvk_llama_save(llama, 0, &prompt, KVK_LLAMA_TURN, NULL, NULL);
    if (failed)
        fprintf(stderr, "%s\n", kvk_error());
    kvk_llama_close(llama);
    kvk_close(store);
    llama_free(context);
    llama_model_free(model);
    return failed;
}
