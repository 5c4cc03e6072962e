#include "base/arguments.h"
#include "remote/aws/credentials.h"
#include "remote/s3/client.h"
#include "remote/s3/verdict.h"

#include <poll.h>
#include <pthread.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

enum {
    FIRST_PAUSE_MS = 200,
    MAX_DOUBLINGS = 5,
    MAX_MENDINGS = 2
};

struct kvr_s3 {
    kvr_config config;
    kvr_credentials *credentials;
    kvr_quirks quirks;
    pid_t owner;
    pthread_mutex_t lock;
    kvr_link *idle;
};

static CURLcode curl_started;

static void start_curl(void)
{
    curl_started = curl_global_init(CURL_GLOBAL_DEFAULT);
}

kvk_status kvr_s3_open(const char *url, const kvk_remote_options *options, kvr_s3 **s3)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    *s3 = NULL;
    pthread_once(&once, start_curl);
    if (curl_started != CURLE_OK)
        return FAIL(KVK_IO, "cannot start libcurl: %s", curl_easy_strerror(curl_started));
    kvr_s3 *client = malloc(sizeof *client);
    if (!client)
        return FAIL_MEMORY();
    *client = (kvr_s3){.owner = getpid(), .lock = PTHREAD_MUTEX_INITIALIZER};
    kvr_settings settings;
    kvk_status status = kvr_settings_read(&settings);
    if (status == KVK_OK)
        status = kvr_config_read(url, options, &settings, &client->config);
    if (status == KVK_OK)
        status = kvr_credentials_open(options, &settings, &client->config, &client->credentials);
    kvr_settings_free(&settings);
    if (status == KVK_OK)
        *s3 = client;
    else
        kvr_s3_close(client);
    return status;
}

void kvr_s3_close(kvr_s3 *s3)
{
    if (!s3)
        return;
    /* A child that closed a TLS connection would end it for the parent too. */
    while (s3->idle && s3->owner == getpid()) {
        kvr_link *link = s3->idle;
        s3->idle = link->next;
        kvr_link_close(link);
    }
    if (s3->owner == getpid())
        kvr_credentials_close(s3->credentials);
    kvr_config_free(&s3->config);
    free(s3);
}

const char *kvr_s3_place(const kvr_s3 *s3)
{
    return s3->config.place;
}

const kvr_config *kvr_s3_config(const kvr_s3 *s3)
{
    return &s3->config;
}

kvr_quirks *kvr_s3_quirks(kvr_s3 *s3)
{
    return &s3->quirks;
}

kvk_status kvr_s3_check_owner(const kvr_s3 *s3)
{
    if (s3->owner != getpid())
        return FAIL(KVK_FORKED, "this remote belongs to the parent process; open it again");
    return KVK_OK;
}

static kvk_status link_take(kvr_s3 *s3, kvr_link **link)
{
    TRY(kvr_s3_check_owner(s3));
    pthread_mutex_lock(&s3->lock);
    *link = s3->idle;
    if (*link)
        s3->idle = (*link)->next;
    pthread_mutex_unlock(&s3->lock);
    return *link ? KVK_OK : kvr_link_open(link);
}

static void link_return(kvr_s3 *s3, kvr_link *link)
{
    pthread_mutex_lock(&s3->lock);
    link->next = s3->idle;
    s3->idle = link;
    pthread_mutex_unlock(&s3->lock);
}

/* From half of the pause to all of it, so that clients that failed together part ways. */
static int64_t pause_ms(uint32_t tries)
{
    int64_t longest = (int64_t)FIRST_PAUSE_MS
                      << (tries <= MAX_DOUBLINGS ? tries - 1 : MAX_DOUBLINGS);
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    return longest / 2 + now.tv_nsec % (longest / 2 + 1);
}

static kvk_status rest_until(int64_t end_ms, const kvr_limits *limits, const kvr_config *config)
{
    for (int64_t left = end_ms - kvr_now_ms(); left > 0; left = end_ms - kvr_now_ms()) {
        TRY(kvr_limits_check(limits, config));
        poll(NULL, 0, left < KVR_POLL_MS ? (int)left : KVR_POLL_MS);
    }
    return KVK_OK;
}

static bool may_have_landed(const kvr_try *tried)
{
    bool answered = tried->result == CURLE_OK && tried->status > 0 &&
                    (tried->status < 500 || tried->status == 501);
    return tried->sends > (answered ? 1U : 0U);
}

static void drop_body(kvr_response *response)
{
    free(response->body);
    response->body = NULL;
}

/* The answer to a HEAD has no body, so a GET asks what was wrong. */
static kvk_status ask_why(kvr_s3 *s3, kvr_link *link, const kvr_sender *sender, const char *url,
                          const kvr_limits *limits, kvr_try *tried)
{
    long status = tried->status;
    if (status != 400 && status != 403 && (status != 404 || s3->quirks.bucket_checked))
        return KVK_OK;
    kvr_try again;
    kvr_response nothing = {0};
    TRY(kvr_link_try(link, sender, url, &(kvr_request){.method = KVR_GET}, limits, &again,
                     &nothing));
    if (again.result == CURLE_OK && again.status == status)
        *tried = again;
    return KVK_OK;
}

/* Sets *mended if the request is worth sending again at once, with other keys or a checksum. */
static kvk_status mend(kvr_s3 *s3, kvr_sender *sender, const kvr_try *tried,
                       const kvr_limits *limits, bool *mended)
{
    *mended = !sender->md5 && kvr_demands_checksum(tried);
    if (*mended)
        s3->quirks.wants_md5 = true;
    if (*mended || !kvr_rejects_keys(tried))
        return KVK_OK;
    kvr_keys keys;
    kvk_status status =
        kvr_keys_make(sender->keys.id, sender->keys.secret, sender->keys.token, &keys);
    if (status == KVK_OK)
        status = kvr_credentials_get(s3->credentials, limits, true, &keys);
    *mended = status == KVK_OK && !kvr_keys_same(&keys, &sender->keys);
    kvr_keys_free(&keys);
    return status;
}

static kvk_status persist(kvr_s3 *s3, kvr_link *link, kvr_sender *sender, const char *url,
                          const kvr_request *request, const kvr_limits *limits,
                          kvr_response *response)
{
    const kvr_config *config = sender->config;
    for (uint32_t tries = 1, mendings = 0;;) {
        TRY(kvr_credentials_get(s3->credentials, limits, false, &sender->keys));
        sender->md5 = s3->quirks.wants_md5;
        TRY(kvr_limits_check(limits, config));
        kvr_try tried;
        kvk_status status = kvr_link_try(link, sender, url, request, limits, &tried, response);
        response->unsure |= (request->method == KVR_PUT || request->method == KVR_DELETE) &&
                            may_have_landed(&tried);
        TRY(status);
        if (request->method == KVR_HEAD)
            TRY(ask_why(s3, link, sender, url, limits, &tried));
        kvr_verdict verdict = kvr_verdict_of(request, &tried);
        response->missing = verdict == KVR_VERDICT_MISSING;
        response->refused = verdict == KVR_VERDICT_REFUSED;
        response->unsupported = kvr_is_unsupported(&tried);
        if (verdict != KVR_VERDICT_AGAIN && verdict != KVR_VERDICT_FAILED) {
            s3->quirks.bucket_checked = true;
            return KVK_OK;
        }
        drop_body(response);
        bool mended = false;
        if (verdict == KVR_VERDICT_FAILED && mendings++ < MAX_MENDINGS)
            TRY(mend(s3, sender, &tried, limits, &mended));
        if (mended)
            continue;
        int64_t next_ms = kvr_now_ms() + tried.wait_ms + pause_ms(tries);
        bool late = limits && limits->deadline_ms != 0 && next_ms >= limits->deadline_ms;
        if (verdict == KVR_VERDICT_FAILED || tries > config->retries || late)
            return kvr_verdict_explain(sender, request, &tried, tries);
        tries++;
        TRY(rest_until(next_ms, limits, config));
    }
}

kvk_status kvr_s3_send_to(kvr_s3 *s3, const char *url, const kvr_request *request,
                          const kvr_limits *limits, kvr_response *response)
{
    *response = (kvr_response){0};
    kvr_link *link = NULL;
    TRY(link_take(s3, &link));
    kvr_sender sender = {.config = &s3->config};
    kvk_status status = persist(s3, link, &sender, url, request, limits, response);
    kvr_keys_free(&sender.keys);
    link_return(s3, link);
    if (status != KVK_OK)
        drop_body(response);
    return status;
}

kvk_status kvr_s3_send_plain(kvr_s3 *s3, const kvr_request *request, const kvr_limits *limits,
                             kvr_response *response)
{
    *response = (kvr_response){0};
    char *url = NULL;
    TRY(kvr_s3_format(&url, "%s/%s%s", s3->config.bucket_url, s3->config.encoded_prefix,
                      request->key));
    kvk_status status = kvr_s3_send_to(s3, url, request, limits, response);
    free(url);
    return status;
}
