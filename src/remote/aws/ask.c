#include "base/arguments.h"
#include "remote/aws/sources.h"
#include "remote/s3/http.h"

#include <errno.h>
#include <openssl/crypto.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

enum {
    PAUSE_MS = 200
};

static size_t on_body(char *bytes, size_t one, size_t count, void *context)
{
    (void)one;
    kvr_answer *answer = context;
    if (count > KVR_MAX_ANSWER - answer->size)
        return 0;
    memcpy(answer->text + answer->size, bytes, count);
    answer->size += count;
    answer->text[answer->size] = '\0';
    return count;
}

/* NOLINTNEXTLINE(readability-non-const-parameter): libcurl's signature */
static int on_send(void *context, char *peer, char *local, int peer_port, int local_port)
{
    (void)peer, (void)local, (void)peer_port, (void)local_port;
    ((kvr_answer *)context)->reached = true;
    return CURL_PREREQFUNC_OK;
}

static int on_progress(void *stop, curl_off_t a, curl_off_t b, curl_off_t c, curl_off_t d)
{
    (void)a, (void)b, (void)c, (void)d;
    return atomic_load((atomic_bool *)stop);
}

#define SET(option, value) KVR_CURL_SET(easy, option, value)

static kvk_status prepare(CURL *easy, const kvr_search *search, const kvr_question *question,
                          kvr_answer *answer)
{
    TRY(kvr_curl_prepare(easy, search->ca_bundle, question->timeout_ms));
    SET(CURLOPT_URL, question->url);
    SET(CURLOPT_CUSTOMREQUEST, question->method);
    SET(CURLOPT_HTTPHEADER, question->headers);
    SET(CURLOPT_TIMEOUT_MS, (long)question->timeout_ms);
    SET(CURLOPT_WRITEFUNCTION, on_body);
    SET(CURLOPT_WRITEDATA, answer);
    SET(CURLOPT_PREREQFUNCTION, on_send);
    SET(CURLOPT_PREREQDATA, answer);
    SET(CURLOPT_XFERINFOFUNCTION, on_progress);
    SET(CURLOPT_XFERINFODATA, &search->stop);
    SET(CURLOPT_NOPROGRESS, 0L);
    if (question->body)
        SET(CURLOPT_POSTFIELDS, question->body);
    if (question->direct)
        SET(CURLOPT_PROXY, "");
    return KVK_OK;
}

static kvk_status ask_once(CURL *easy, const kvr_question *question, kvr_answer *answer)
{
    kvr_answer_wipe(answer);
    CURLcode result = curl_easy_perform(easy);
    if (result != CURLE_OK)
        return FAIL(KVK_IO, "%s gave no answer (%s)", question->who, curl_easy_strerror(result));
    curl_easy_getinfo(easy, CURLINFO_RESPONSE_CODE, &answer->status);
    if (answer->status != 200)
        return FAIL(KVK_IO, "%s answered %ld", question->who, answer->status);
    return KVK_OK;
}

kvk_status kvr_ask(const kvr_search *search, const kvr_question *question, kvr_answer *answer)
{
    CURL *easy = curl_easy_init();
    kvk_status status = easy ? prepare(easy, search, question, answer) : FAIL_MEMORY();
    bool again = status == KVK_OK;
    for (int tries = 1; again; tries++) {
        status = ask_once(easy, question, answer);
        again = (answer->status == 0 || answer->status == 429 || answer->status >= 500) &&
                tries < question->tries && !atomic_load(&search->stop);
        if (again)
            poll(NULL, 0, PAUSE_MS);
    }
    curl_easy_cleanup(easy);
    return status;
}

void kvr_answer_wipe(kvr_answer *answer)
{
    OPENSSL_cleanse(answer, sizeof *answer);
}

kvk_status kvr_token_read(const char *path, char **token)
{
    FILE *file = fopen(path, "re");
    if (!file)
        return FAIL(KVK_IO, "cannot read the token in %s: %s", path, strerror(errno));
    char *text = NULL;
    size_t room = 0;
    kvk_status status = getdelim(&text, &room, 0, file) > 0 ? kvr_take(text, path, token) : KVK_OK;
    fclose(file);
    OPENSSL_cleanse(text, text ? room : 0);
    free(text);
    TRY(status);
    return *token ? KVK_OK : FAIL(KVK_IO, "there is no token in %s", path);
}

int64_t kvr_parse_date(const char *text)
{
    struct tm parts = {0}, zone = {0};
    const char *rest = strptime(text, "%Y-%m-%dT%H:%M:%S", &parts);
    if (!rest)
        return KVK_UNSET;
    int64_t milliseconds = (int64_t)timegm(&parts) * 1000;
    if (*rest == '.')
        for (int64_t worth = 100; *++rest >= '0' && *rest <= '9'; worth /= 10)
            milliseconds += (*rest - '0') * worth;
    if (strcmp(rest, "Z") == 0 || strcmp(rest, "UTC") == 0)
        return milliseconds;
    int64_t sign = (*rest == '+') - (*rest == '-');
    const char *end = sign ? strptime(rest + 1, strchr(rest, ':') ? "%H:%M" : "%H%M", &zone) : NULL;
    return end && !*end ? milliseconds - sign * (zone.tm_hour * 60 + zone.tm_min) * 60000
                        : KVK_UNSET;
}

kvk_status kvr_keys_of_json(const json_t *fields, const char *who, kvr_keys *keys)
{
    const char *token = kvr_value(fields, "SessionToken");
    const char *expiry = kvr_value(fields, "Expiration");
    kvk_status status =
        kvr_keys_make(kvr_value(fields, "AccessKeyId"), kvr_value(fields, "SecretAccessKey"),
                      token ? token : kvr_value(fields, "Token"), keys);
    if (status == KVK_INVALID || status == KVK_LIMIT)
        return FAIL(KVK_IO, "%s gave no usable AccessKeyId, SecretAccessKey and token", who);
    TRY(status);
    if (expiry && (keys->expires_ms = kvr_parse_date(expiry)) == KVK_UNSET)
        return FAIL(KVK_IO, "%s gave an Expiration unlike 2030-01-31T12:00:00Z", who);
    return KVK_OK;
}
