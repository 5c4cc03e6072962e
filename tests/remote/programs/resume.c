/* Usage: resume URL STORE COUNT [SESSION]. Resumes the ids from 0 to COUNT through a remote, and
 * prints how many were reused, and the outcome. */
#include <kvkeep_remote.h>

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

int main(int argc, char **argv)
{
    if (argc < 4)
        return 2;
    int32_t ids[64];
    for (int32_t i = 0; i < 64; i++)
        ids[i] = i;
    kvk_model model = {.name = "test", .fields = &(kvk_field){"rope", "10000"}, .field_count = 1};
    kvk_prompt prompt = kvk_prompt_init(&model, ids, strtol(argv[3], NULL, 10) % 64);
    prompt.session = argv[4];
    kvk_remote *remote = NULL;
    kvk_store *store = NULL;
    kvk_snapshot *snapshot = NULL;
    const kvk_reuse *reuse = NULL;
    kvk_transfer transfer;
    bool resumed = kvk_remote_open(argv[1], NULL, &remote) == KVK_OK &&
                   kvk_open(argv[2], NULL, &store) == KVK_OK &&
                   kvk_remote_resume(remote, store, &prompt, NULL, NULL, &transfer, &snapshot,
                                     &reuse) == KVK_OK;
    if (resumed)
        printf("%" PRId64 " %s", reuse->tokens, kvk_outcome_name(transfer.outcome));
    else
        fputs(kvk_error(), stderr);
    kvk_snapshot_end(snapshot);
    kvk_close(store);
    kvk_remote_close(remote);
    return resumed ? EXIT_SUCCESS : EXIT_FAILURE;
}
