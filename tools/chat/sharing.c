#include "sharing.h"

#include "screen.h"

#ifdef KVKEEP_REMOTE
#include "common/dropped.h"

#include <kvkeep_remote.h>

static kvk_remote *remote;

kvk_status sharing_open(const char *url)
{
    kvk_remote_options options = kvk_remote_options_init();
    options.timeout_ms = 5000;
    options.retries = 2;
    return kvk_remote_open(url, &options, &remote);
}

void sharing_close(void)
{
    kvk_remote_close(remote);
}

void sharing_fetch(const chat *talk, const char *name)
{
    if (!remote)
        return;
    kvk_sync_options options = kvk_sync_options_init();
    options.follow = true;
    options.drops = dropped_collector();
    kvk_transfer done;
    if (kvk_remote_fetch(remote, talk->store, name, &options, &done) != KVK_OK)
        screen_failure();
    else if (done.outcome == KVK_DIVERGED || done.outcome == KVK_REMOTE_FAILED)
        screen_note("Going on with what is stored here: %s.", done.why);
}

void sharing_push(const chat *talk)
{
    if (remote && kvk_push(remote, talk->store, talk->name, NULL, NULL) != KVK_OK)
        screen_note("It is saved only here: %s.", kvk_error());
}
#else
kvk_status sharing_open(const char *url)
{
    (void)url;
    return kvk_fail(KVK_UNSUPPORTED, "--remote: build kvkeep with libcurl and libcrypto");
}

void sharing_close(void)
{
}

void sharing_fetch(const chat *talk, const char *name)
{
    (void)talk;
    (void)name;
}

void sharing_push(const chat *talk)
{
    (void)talk;
}
#endif
