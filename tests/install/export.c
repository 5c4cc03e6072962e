/* Uses both libraries, and is valid as C and as C++. */
#include <kvkeep_formats.h>
#include <stdio.h>

int main(void)
{
    double key = 1, value = 10;
    kvk_store *store = NULL;
    kvk_snapshot *snapshot = NULL;
    const kvk_session *session = NULL;
    kvk_export_options options = kvk_export_options_init();

    bool failed = kvk_open("store", NULL, &store) ||
                  kvk_append_vector(store, "chat", &key, 1, &value, 1, KVK_NO_WINDOW, NULL) ||
                  kvk_snapshot_begin(store, NULL, &snapshot) ||
                  kvk_find(snapshot, "chat", &session) ||
                  kvk_export(session, "chat.safetensors", &options);
    if (failed)
        fprintf(stderr, "%s\n", kvk_error());
    kvk_snapshot_end(snapshot);
    kvk_close(store);
    return failed;
}
