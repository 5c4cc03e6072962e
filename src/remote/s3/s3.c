#include "base/arguments.h"
#include "remote/s3/client.h"
#include "remote/s3/verdict.h"

#include <poll.h>
#include <pthread.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

enum {
    FIRST_PAUSE_MS = 200,
    MAX_DOUBLINGS = 5
};

struct kvr_s3 {
    kvr_config config;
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
    kvk_status status = kvr_config_read(url, options, &client->config);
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

static kvk_status link_take(kvr_s3 *s3, kvr_link **link)
{
    if (s3->owner != getpid())
        return FAIL(KVK_FORKED, "this remote belongs to the parent process; open it again");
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
    bool answered = tried->result == CURLE_OK && tried->status > 0 && tried->status < 500;
    return tried->sends > (answered ? 1U : 0U);
}

static void drop_body(kvr_response *response)
{
    free(response->body);
    response->body = NULL;
}

static kvk_status persist(kvr_link *link, const kvr_config *config, const char *url,
                          const kvr_request *request, const kvr_limits *limits,
                          kvr_response *response)
{
    for (uint32_t tries = 1;; tries++) {
        TRY(kvr_limits_check(limits, config));
        kvr_try tried;
        kvk_status status = kvr_link_try(link, config, url, request, limits, &tried, response);
        response->unsure |= (request->method == KVR_PUT || request->method == KVR_DELETE) &&
                            may_have_landed(&tried);
        TRY(status);
        kvr_verdict verdict = kvr_verdict_of(request, &tried);
        response->missing = verdict == KVR_VERDICT_MISSING;
        response->refused = verdict == KVR_VERDICT_REFUSED;
        if (verdict != KVR_VERDICT_AGAIN && verdict != KVR_VERDICT_FAILED)
            return KVK_OK;
        int64_t next_ms = kvr_now_ms() + tried.wait_ms + pause_ms(tries);
        bool late = limits && limits->deadline_ms != 0 && next_ms >= limits->deadline_ms;
        if (verdict == KVR_VERDICT_FAILED || tries > config->retries || late)
            return kvr_verdict_explain(config, request, &tried, tries);
        drop_body(response);
        TRY(rest_until(next_ms, limits, config));
    }
}

kvk_status kvr_s3_send_to(kvr_s3 *s3, const char *url, const kvr_request *request,
                          const kvr_limits *limits, kvr_response *response)
{
    *response = (kvr_response){0};
    kvr_link *link = NULL;
    TRY(link_take(s3, &link));
    kvk_status status = persist(link, &s3->config, url, request, limits, response);
    link_return(s3, link);
    if (status != KVK_OK)
        drop_body(response);
    return status;
}

kvk_status kvr_s3_send(kvr_s3 *s3, const kvr_request *request, const kvr_limits *limits,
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
