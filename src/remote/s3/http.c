#include "remote/s3/http.h"

#include "base/arguments.h"
#include "remote/s3/xml.h"

#include <fcntl.h>
#include <openssl/evp.h>
#include <openssl/sha.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

enum {
    MAX_REMARK = 64 << 10,
    TRANSFER_BUFFER = 512 << 10,
    MAX_RETRY_AFTER_S = 10
};

typedef struct sink {
    char *bytes;
    size_t size, capacity, room;
} sink;

typedef struct exchange {
    CURL *easy;
    const kvr_sender *sender;
    const kvr_config *config;
    const kvr_request *request;
    kvr_try *tried;
    struct curl_slist *headers;
    sink object;
    sink remark; /* any other body */
    bool out_of_memory;
} exchange;

int64_t kvr_now_ms(void)
{
    struct timespec now;
#ifdef CLOCK_BOOTTIME
    clock_gettime(CLOCK_BOOTTIME, &now);
#else
    clock_gettime(CLOCK_MONOTONIC, &now);
#endif
    return (int64_t)now.tv_sec * 1000 + now.tv_nsec / 1000000;
}

kvk_status kvr_limits_check(const kvr_limits *limits, const kvr_config *config)
{
    if (!limits)
        return KVK_OK;
    if ((limits->stop && atomic_load(limits->stop)) ||
        (limits->go_on && !limits->go_on(limits->context)))
        return FAIL(KVK_CANCELLED, "cancelled");
    if (limits->deadline_ms != 0 && kvr_now_ms() >= limits->deadline_ms)
        return FAIL(KVK_IO, "%s did not answer in the time allowed", config->place);
    return KVK_OK;
}

kvk_status kvr_link_open(kvr_link **link)
{
    *link = calloc(1, sizeof **link);
    if (!*link)
        return FAIL_MEMORY();
    (*link)->multi = curl_multi_init();
    (*link)->easy = curl_easy_init();
    if ((*link)->multi && (*link)->easy)
        return KVK_OK;
    kvr_link_close(*link);
    *link = NULL;
    return FAIL(KVK_NO_MEMORY, "cannot start libcurl: out of memory or of descriptors");
}

void kvr_link_close(kvr_link *link)
{
    curl_easy_cleanup(link->easy);
    curl_multi_cleanup(link->multi);
    free(link);
}

/* ---- libcurl's callbacks ------------------------------------------------ */

static bool sink_grow(sink *into, size_t needed)
{
    size_t capacity = needed < into->room / 2 ? 2 * needed : into->room;
    char *grown = realloc(into->bytes, capacity);
    if (!grown)
        return false;
    into->bytes = grown;
    into->capacity = capacity;
    return true;
}

static size_t on_body(char *bytes, size_t one, size_t count, void *context)
{
    (void)one;
    exchange *state = context;
    long status = 0;
    curl_easy_getinfo(state->easy, CURLINFO_RESPONSE_CODE, &status);
    bool is_object = status == 200 && state->request->method == KVR_GET;
    sink *into = is_object ? &state->object : &state->remark;
    if (count == 0 || count > into->room - into->size) {
        state->tried->too_long = is_object && count > 0;
        return 0;
    }
    if (count > into->capacity - into->size && !sink_grow(into, into->size + count)) {
        state->out_of_memory = true;
        return 0;
    }
    memcpy(into->bytes + into->size, bytes, count);
    into->size += count;
    return count;
}

/* NOLINTNEXTLINE(readability-non-const-parameter): libcurl's signature */
static int on_send(void *context, char *peer, char *local, int peer_port, int local_port)
{
    (void)peer, (void)local, (void)peer_port, (void)local_port;
    ((kvr_try *)context)->sends++;
    return CURL_PREREQFUNC_OK;
}

static int on_socket(void *context, curl_socket_t socket, curlsocktype purpose)
{
    (void)context, (void)purpose;
    return fcntl(socket, F_SETFD, FD_CLOEXEC) == 0 ? CURL_SOCKOPT_OK : CURL_SOCKOPT_ERROR;
}

/* ---- The request -------------------------------------------------------- */

static kvk_status add_header(exchange *state, const char *name, const char *value)
{
    return kvr_header_add(&state->headers, name, value);
}

/* What some buckets demand of a write. */
static kvk_status add_demanded(exchange *state)
{
    const kvr_request *request = state->request;
    if (request->method != KVR_PUT)
        return KVK_OK;
    if (state->config->encryption)
        TRY(add_header(state, "x-amz-server-side-encryption", state->config->encryption));
    if (state->config->kms_key)
        TRY(add_header(state, "x-amz-server-side-encryption-aws-kms-key-id",
                       state->config->kms_key));
    if (!state->sender->md5)
        return KVK_OK;
    uint8_t digest[16], text[25];
    if (!EVP_Digest(request->body, request->body_size, digest, NULL, EVP_md5(), NULL))
        return FAIL(KVK_UNSUPPORTED, "the bucket demands Content-MD5, but libcrypto has no MD5");
    EVP_EncodeBlock(text, digest, sizeof digest);
    return add_header(state, "content-md5", (const char *)text);
}

static kvk_status sign(exchange *state, const char *url)
{
    static const char *const methods[] = {
        [KVR_GET] = "GET", [KVR_HEAD] = "HEAD", [KVR_PUT] = "PUT", [KVR_DELETE] = "DELETE"};
    const kvr_request *request = state->request;
    bool has_body = request->method == KVR_PUT && request->body_size > 0;
    uint8_t computed[SHA256_DIGEST_LENGTH];
    const uint8_t *digest = has_body ? request->sha256 : NULL;
    if (!digest)
        digest = SHA256(has_body ? request->body : "", has_body ? request->body_size : 0, computed);
    if (!digest)
        return FAIL_MEMORY();
    kvr_signing signing = {&state->sender->keys,
                           state->config->region,
                           state->config->service,
                           methods[request->method],
                           url,
                           digest};
    return kvr_sign(&signing, &state->headers);
}

static kvk_status add_headers(exchange *state)
{
    const kvr_request *request = state->request;
    TRY(add_demanded(state));
    if (request->method == KVR_PUT)
        TRY(add_header(state, "content-type", "application/octet-stream"));
    if (request->if_match)
        TRY(add_header(state, "if-match", request->if_match));
    return request->if_absent ? add_header(state, "if-none-match", "*") : KVK_OK;
}

#define SET(option, value) KVR_CURL_SET(state->easy, option, value)

kvk_status kvr_curl_accepted(CURLcode result, const char *option)
{
    if (result == CURLE_OK)
        return KVK_OK;
    return FAIL(result == CURLE_OUT_OF_MEMORY ? KVK_NO_MEMORY : KVK_UNSUPPORTED,
                "libcurl refuses %s: %s", option, curl_easy_strerror(result));
}

/* libcurl verifies TLS and follows no redirect unless it is told otherwise. */
kvk_status kvr_curl_prepare(CURL *easy, const char *ca_bundle, int64_t connect_ms)
{
    KVR_CURL_SET(easy, CURLOPT_PROTOCOLS_STR, "http,https");
    KVR_CURL_SET(easy, CURLOPT_HTTP_VERSION, (long)CURL_HTTP_VERSION_1_1);
    KVR_CURL_SET(easy, CURLOPT_USERAGENT, "kvkeep/" KVK_VERSION);
    KVR_CURL_SET(easy, CURLOPT_NOSIGNAL, 1L);
    /* Or leaving a transfer would wait for a slow name server. */
    KVR_CURL_SET(easy, CURLOPT_QUICK_EXIT, 1L);
    KVR_CURL_SET(easy, CURLOPT_CONNECTTIMEOUT_MS, (long)connect_ms);
    KVR_CURL_SET(easy, CURLOPT_SOCKOPTFUNCTION, on_socket);
    if (ca_bundle) {
        KVR_CURL_SET(easy, CURLOPT_CAINFO, ca_bundle);
        /* It fails where the TLS library has no such directory to begin with. */
        curl_easy_setopt(easy, CURLOPT_CAPATH, NULL);
    }
    return KVK_OK;
}

static kvk_status set_method(exchange *state)
{
    const kvr_request *request = state->request;
    if (request->method == KVR_HEAD)
        SET(CURLOPT_NOBODY, 1L);
    if (request->method == KVR_DELETE)
        SET(CURLOPT_CUSTOMREQUEST, "DELETE");
    if (request->method != KVR_PUT)
        return KVK_OK;
    size_t size = request->body_size;
    SET(CURLOPT_POSTFIELDSIZE_LARGE, (curl_off_t)size);
    SET(CURLOPT_POSTFIELDS, size ? request->body : "");
    SET(CURLOPT_CUSTOMREQUEST, "PUT");
    return KVK_OK;
}

static kvk_status prepare(exchange *state, const char *url)
{
    TRY(add_headers(state));
    TRY(sign(state, url));
    SET(CURLOPT_URL, url);
    SET(CURLOPT_HTTPHEADER, state->headers);
    SET(CURLOPT_ERRORBUFFER, state->tried->trouble);
    SET(CURLOPT_WRITEFUNCTION, on_body);
    SET(CURLOPT_WRITEDATA, state);
    SET(CURLOPT_PREREQFUNCTION, on_send);
    SET(CURLOPT_PREREQDATA, state->tried);
    SET(CURLOPT_BUFFERSIZE, (long)TRANSFER_BUFFER);
    TRY(kvr_curl_prepare(state->easy, state->config->ca_bundle, state->config->timeout_ms));
    return set_method(state);
}

/* ---- The transfer ------------------------------------------------------- */

static curl_off_t activity(const exchange *state)
{
    curl_off_t sent = 0;
    curl_easy_getinfo(state->easy, CURLINFO_SIZE_UPLOAD_T, &sent);
    return sent + (curl_off_t)(state->object.size + state->remark.size + state->tried->sends);
}

static kvk_status stepped(CURLMcode result)
{
    if (result == CURLM_OK)
        return KVK_OK;
    return FAIL(result == CURLM_OUT_OF_MEMORY ? KVK_NO_MEMORY : KVK_IO, "libcurl failed: %s",
                curl_multi_strerror(result));
}

/* libcurl's own test for a stall counts whole seconds, and averages over several. */
static kvk_status drive(CURLM *multi, exchange *state, const kvr_limits *limits)
{
    kvr_try *tried = state->tried;
    curl_off_t seen = 0;
    for (int64_t moved_ms = kvr_now_ms();;) {
        int count = 0;
        TRY(stepped(curl_multi_perform(multi, &count)));
        const CURLMsg *done = curl_multi_info_read(multi, &count);
        if (done) {
            tried->result = done->data.result;
            return KVK_OK;
        }
        if (activity(state) != seen) {
            seen = activity(state);
            moved_ms = kvr_now_ms();
        } else if (kvr_now_ms() - moved_ms >= state->config->timeout_ms) {
            tried->result = CURLE_OPERATION_TIMEDOUT;
            snprintf(tried->trouble, sizeof tried->trouble, "nothing moved for %g s",
                     (double)state->config->timeout_ms / 1000);
            return KVK_OK;
        }
        TRY(stepped(curl_multi_poll(multi, NULL, 0, KVR_POLL_MS, NULL)));
        /* After the wait, so that a process that was stopped in it sends nothing late. */
        TRY(kvr_limits_check(limits, state->config));
    }
}

/* ---- The answer --------------------------------------------------------- */

static const char *header(const exchange *state, const char *name)
{
    struct curl_header *found = NULL;
    return curl_easy_header(state->easy, name, 0, CURLH_HEADER, -1, &found) == CURLHE_OK
               ? found->value
               : "";
}

static int64_t date_header(const exchange *state, const char *name)
{
    time_t seconds = curl_getdate(header(state, name), NULL);
    return seconds > 0 ? (int64_t)seconds * 1000 : 0;
}

static bool on_error_element(void *context, const char *path, const char *text)
{
    kvr_try *tried = context;
    if (strcmp(path, "/Error/Code") == 0)
        snprintf(tried->code, sizeof tried->code, "%s", text);
    else if (strcmp(path, "/Error/Message") == 0)
        snprintf(tried->message, sizeof tried->message, "%s", text);
    else if (strcmp(path, "/Error/Region") == 0)
        snprintf(tried->region, sizeof tried->region, "%s", text);
    return true;
}

static void read_answer(const exchange *state, kvr_response *response)
{
    kvr_try *tried = state->tried;
    curl_off_t length = 0;
    curl_off_t wait = 0;
    curl_easy_getinfo(state->easy, CURLINFO_RESPONSE_CODE, &tried->status);
    curl_easy_getinfo(state->easy, CURLINFO_CONTENT_LENGTH_DOWNLOAD_T, &length);
    curl_easy_getinfo(state->easy, CURLINFO_RETRY_AFTER, &wait);
    if (wait > 0)
        tried->wait_ms = 1000 * (wait < MAX_RETRY_AFTER_S ? wait : MAX_RETRY_AFTER_S);
    snprintf(tried->region, sizeof tried->region, "%s", header(state, "x-amz-bucket-region"));
    /* A gateway's error page is no XML, and then the status says all there is. */
    kvr_xml_read(state->remark.bytes, state->remark.size, on_error_element, tried);
    if (tried->result == CURLE_WRITE_ERROR && tried->status >= 300)
        tried->result = CURLE_OK;

    bool is_head = state->request->method == KVR_HEAD;
    response->size = is_head && length > 0 ? (uint64_t)length : state->object.size;
    const char *etag = header(state, "ETag");
    bool usable = strlen(etag) <= KVR_MAX_ETAG && !strpbrk(etag, "\r\n");
    snprintf(response->etag, sizeof response->etag, "%s", usable ? etag : "");
    response->modified_ms = date_header(state, "Last-Modified");
    const char *version = header(state, "x-amz-version-id");
    response->versioned = version[0] && strcmp(version, "null") != 0;
    response->date_ms = date_header(state, "Date");
}

static kvk_status perform(CURLM *multi, exchange *state, const kvr_limits *limits,
                          kvr_response *response)
{
    TRY(stepped(curl_multi_add_handle(multi, state->easy)));
    kvk_status status = drive(multi, state, limits);
    curl_multi_remove_handle(multi, state->easy);
    TRY(status);
    if (state->out_of_memory || state->tried->result == CURLE_OUT_OF_MEMORY)
        return FAIL_MEMORY();
    read_answer(state, response);
    return KVK_OK;
}

kvk_status kvr_link_try(kvr_link *link, const kvr_sender *sender, const char *url,
                        const kvr_request *request, const kvr_limits *limits, kvr_try *tried,
                        kvr_response *response)
{
    *tried = (kvr_try){0};
    exchange state = {
        .easy = link->easy,
        .sender = sender,
        .config = sender->config,
        .request = request,
        .tried = tried,
        .object = {request->buffer, 0, request->buffer ? request->room : 0, request->room},
        .remark = {.room = MAX_REMARK},
    };
    kvk_status status = prepare(&state, url);
    if (status == KVK_OK)
        status = perform(link->multi, &state, limits, response);
    response->body = request->buffer ? NULL : state.object.bytes;
    curl_easy_reset(link->easy);
    curl_slist_free_all(state.headers);
    free(state.remark.bytes);
    return status;
}
