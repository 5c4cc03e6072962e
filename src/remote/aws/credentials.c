/* A renewal has a thread of its own, so that it delays no request while the old keys are valid,
 * and so that a slow source gets done even if every caller's deadline is shorter. */
#include "remote/aws/credentials.h"

#include "base/arguments.h"
#include "base/ranges.h"
#include "base/system.h"
#include "remote/aws/sources.h"
#include "remote/s3/http.h"

#include <poll.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

enum {
    MAX_LEAD_MS = 15 * 60 * 1000, /* of a renewal before the expiry */
    PAUSE_MS = 10000,             /* between renewals that bring no valid keys */
    WAIT_MS = 2
};

struct kvr_credentials {
    const kvr_config *config;
    kvr_search search; /* the renewing thread's */
    bool fixed;        /* by the options */
    pthread_mutex_t lock;
    kvr_keys keys;
    int64_t due_ms, valid_until_ms; /* since 1970, since a laptop sleeps */
    pthread_t thread;
    bool joinable, renewing;
    uint64_t renewals; /* that have ended */
    char problem[512]; /* of the last; empty if it succeeded */
};

static int64_t date_ms(void)
{
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    return (int64_t)now.tv_sec * 1000 + now.tv_nsec / 1000000;
}

/* Keys that arrive expired are left for the server to judge: EC2 extends them in an outage. */
static void adopt(kvr_credentials *self, kvr_keys *keys)
{
    kvr_keys_free(&self->keys);
    self->keys = *keys;
    int64_t now = date_ms(), left = keys->expires_ms - now;
    self->valid_until_ms = left > 0 ? keys->expires_ms : INT64_MAX;
    self->due_ms = left > 0 ? keys->expires_ms - min64(left / 2, MAX_LEAD_MS) : now + PAUSE_MS;
    if (keys->expires_ms == 0)
        self->due_ms = INT64_MAX;
    *keys = (kvr_keys){0};
}

static void *renew(void *context)
{
    kvr_credentials *self = context;
    kvr_keys keys = {0};
    kvk_status status = kvr_settings_reread_files(&self->search.settings);
    if (status == KVK_OK)
        status = kvr_keys_find(&self->search, &keys);
    pthread_mutex_lock(&self->lock);
    snprintf(self->problem, sizeof self->problem, "%s", status == KVK_OK ? "" : kvk_error());
    if (status == KVK_OK)
        adopt(self, &keys);
    else
        self->due_ms = date_ms() + PAUSE_MS;
    self->renewing = false;
    self->renewals++;
    pthread_mutex_unlock(&self->lock);
    kvr_keys_free(&keys);
    return NULL;
}

static kvk_status start_renewal(kvr_credentials *self)
{
    if (self->renewing)
        return KVK_OK;
    if (self->joinable)
        pthread_join(self->thread, NULL);
    self->joinable = self->renewing = thread_start(&self->thread, renew, self) == 0;
    return self->renewing ? KVK_OK : FAIL(KVK_NO_MEMORY, "cannot start a thread for credentials");
}

bool kvr_keys_same(const kvr_keys *a, const kvr_keys *b)
{
    return a->id && b->id && strcmp(a->id, b->id) == 0 && strcmp(a->secret, b->secret) == 0 &&
           strcmp(a->token ? a->token : "", b->token ? b->token : "") == 0;
}

static kvk_status await_renewal(kvr_credentials *self, const kvr_limits *limits)
{
    TRY(start_renewal(self));
    for (uint64_t before = self->renewals; self->renewals == before;) {
        pthread_mutex_unlock(&self->lock);
        poll(NULL, 0, WAIT_MS);
        kvk_status status = kvr_limits_check(limits, self->config);
        pthread_mutex_lock(&self->lock);
        if (status == KVK_IO)
            return FAIL(status, "the credentials did not come in the time allowed");
        TRY(status);
    }
    return self->problem[0] ? FAIL(KVK_IO, "cannot get credentials: %s", self->problem) : KVK_OK;
}

static kvk_status get_locked(kvr_credentials *self, const kvr_limits *limits, bool rejected,
                             kvr_keys *keys)
{
    int64_t now = date_ms();
    if (!self->keys.id || now >= self->valid_until_ms ||
        (rejected && !self->fixed && kvr_keys_same(keys, &self->keys)))
        TRY(await_renewal(self, limits));
    else if (now >= self->due_ms)
        TRY(start_renewal(self));
    kvr_keys_free(keys);
    return kvr_keys_make(self->keys.id, self->keys.secret, self->keys.token, keys);
}

kvk_status kvr_credentials_get(kvr_credentials *credentials, const kvr_limits *limits,
                               bool rejected, kvr_keys *keys)
{
    pthread_mutex_lock(&credentials->lock);
    kvk_status status = get_locked(credentials, limits, rejected, keys);
    pthread_mutex_unlock(&credentials->lock);
    return status;
}

/* A key that is given must never be paired with another identity's secret or token. */
static kvk_status of_options(const kvk_remote_options *options, const kvr_settings *settings,
                             kvr_keys *keys)
{
    const char *id = options->access_key_id, *secret = options->secret_access_key;
    const char *token = options->session_token;
    if (!id) {
        id = kvr_variable(settings, "AWS_ACCESS_KEY_ID");
        secret = secret ? secret : kvr_variable(settings, "AWS_SECRET_ACCESS_KEY");
        token = token ? token : kvr_variable(settings, "AWS_SESSION_TOKEN");
    }
    return kvr_keys_make(id, secret, token, keys);
}

kvk_status kvr_credentials_open(const kvk_remote_options *options, kvr_settings *settings,
                                const kvr_config *config, kvr_credentials **credentials)
{
    kvr_credentials *self = *credentials = malloc(sizeof *self);
    if (!self)
        return FAIL_MEMORY();
    *self = (kvr_credentials){
        .config = config,
        .search = {*settings, config->region, config->ca_bundle, config->timeout_ms, .first = true},
        .fixed = options->access_key_id || options->secret_access_key || options->session_token,
        .lock = PTHREAD_MUTEX_INITIALIZER};
    *settings = (kvr_settings){0};
    kvr_keys keys = {0};
    kvk_status status = self->fixed ? of_options(options, &self->search.settings, &keys)
                                    : kvr_keys_find(&self->search, &keys);
    self->search.first = false;
    adopt(self, &keys);
    return status;
}

void kvr_credentials_close(kvr_credentials *credentials)
{
    if (!credentials)
        return;
    atomic_store(&credentials->search.stop, true);
    if (credentials->joinable)
        pthread_join(credentials->thread, NULL);
    kvr_settings_free(&credentials->search.settings);
    kvr_keys_free(&credentials->keys);
    free(credentials);
}
