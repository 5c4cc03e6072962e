#include "serve/http/transfer.h"

#include "common/memory.h"

#include <pthread.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <unistd.h>

enum {
    POLL_MS = 60 * 1000
};

/* A thread's way to the server. curl cannot wait for POLLRDHUP, but it can for an epoll that does.
 */
typedef struct channel {
    CURLM *multi;
    int hang_ups;
} channel;

const char *server_socket, *server_prefix;
static pthread_key_t channels;

static void close_channel(void *context)
{
    channel *own = context;
    curl_multi_cleanup(own->multi);
    close(own->hang_ups);
    free(own);
}

static channel *own_channel(void)
{
    channel *own = pthread_getspecific(channels);
    if (!own) {
        own = must(malloc(sizeof *own));
        *own = (channel){must(curl_multi_init()), epoll_create1(EPOLL_CLOEXEC)};
        pthread_setspecific(channels, own);
    }
    return own;
}

kvk_status transfers_start(const char *socket, const char *prefix)
{
    server_socket = socket;
    server_prefix = prefix;
    if (curl_global_init(CURL_GLOBAL_DEFAULT) != CURLE_OK ||
        pthread_key_create(&channels, close_channel) != 0)
        return FAIL(KVK_IO, "cannot start libcurl");
    return KVK_OK;
}

void transfer_add_header(transfer *call, const char *name, const char *value)
{
    char *line = formatted("%s%s%s", name, *value ? ": " : ";", value);
    call->request_headers = must(curl_slist_append(call->request_headers, line));
    free(line);
}

static size_t take_header(char *line, size_t one, size_t size, void *context)
{
    transfer *call = context;
    char *header = must(strndup(line, one * size));
    header[strcspn(header, "\r\n")] = '\0';
    long status = 0;
    curl_easy_getinfo(call->handle, CURLINFO_RESPONSE_CODE, &status);
    if (status >= 200 && !*header)
        call->status = status;
    else if (status >= 200)
        call->headers = must(curl_slist_append(call->headers, header));
    free(header);
    /* The server may not have read a body that it refuses, and would take it for a request. */
    if (status >= 400 && call->body)
        curl_easy_setopt(call->handle, CURLOPT_FORBID_REUSE, 1L);
    return size;
}

static size_t take_bytes(char *bytes, size_t one, size_t size, void *context)
{
    transfer *call = context;
    if (call->size + one * size > call->capacity) {
        call->capacity = 2 * (call->size + size);
        call->bytes = must(realloc(call->bytes, call->capacity));
    }
    if (size > 0)
        memcpy(call->bytes + call->size, bytes, size);
    call->size += size;
    return size;
}

static void configure(transfer *call)
{
    /* A name with no value keeps curl from adding a header of its own. */
    static const char *const unwanted[] = {"Accept:", "Content-Type:", "Expect:"};
    for (size_t i = 0; i < sizeof unwanted / sizeof *unwanted; i++)
        call->request_headers = must(curl_slist_append(call->request_headers, unwanted[i]));
    CURL *handle = call->handle;
    curl_easy_setopt(handle, CURLOPT_URL, "http://localhost/");
    curl_easy_setopt(handle, CURLOPT_UNIX_SOCKET_PATH, server_socket);
    curl_easy_setopt(handle, CURLOPT_PROXY, "");
    curl_easy_setopt(handle, CURLOPT_NOSIGNAL, 1L);
    curl_easy_setopt(handle, CURLOPT_REQUEST_TARGET, call->target);
    curl_easy_setopt(handle, CURLOPT_CUSTOMREQUEST, call->method);
    curl_easy_setopt(handle, CURLOPT_NOBODY, (long)(strcmp(call->method, "HEAD") == 0));
    curl_easy_setopt(handle, CURLOPT_HTTPHEADER, call->request_headers);
    curl_easy_setopt(handle, CURLOPT_HTTP_CONTENT_DECODING, 0L);
    curl_easy_setopt(handle, CURLOPT_HEADERFUNCTION, take_header);
    curl_easy_setopt(handle, CURLOPT_HEADERDATA, call);
    curl_easy_setopt(handle, CURLOPT_WRITEFUNCTION, take_bytes);
    curl_easy_setopt(handle, CURLOPT_WRITEDATA, call);
    if (call->body) {
        curl_easy_setopt(handle, CURLOPT_POSTFIELDSIZE_LARGE, (curl_off_t)call->body_size);
        curl_easy_setopt(handle, CURLOPT_POSTFIELDS, call->body);
    }
}

static kvk_status perform(transfer *call, CURLM *multi)
{
    int left = 0;
    CURLMcode code = curl_multi_perform(multi, &left);
    if (code != CURLM_OK)
        return FAIL(KVK_IO, "llama-server cannot be reached: %s", curl_multi_strerror(code));
    const CURLMsg *done = curl_multi_info_read(multi, &left);
    /* The server closed a kept connection before it had the whole request. */
    if (done && done->data.result == CURLE_SEND_ERROR && !call->headers && !call->repeated) {
        call->repeated = true;
        curl_multi_remove_handle(multi, call->handle);
        curl_multi_add_handle(multi, call->handle);
        return KVK_OK;
    }
    if (done && done->data.result != CURLE_OK)
        return FAIL(KVK_IO, "llama-server does not answer: %s",
                    curl_easy_strerror(done->data.result));
    call->complete = done != NULL;
    return KVK_OK;
}

kvk_status transfer_continue(transfer *call)
{
    channel *own = own_channel();
    long status_before = call->status;
    size_t size_before = call->size;
    for (struct curl_waitfd client = {own->hang_ups, CURL_WAIT_POLLIN, 0};;) {
        TRY(perform(call, own->multi));
        if (call->complete || call->status != status_before || call->size != size_before)
            return KVK_OK;
        if (client.revents)
            return FAIL(KVK_CANCELLED, "the client has closed its connection");
        if (curl_multi_poll(own->multi, &client, 1, POLL_MS, NULL) != CURLM_OK)
            return fail_errno("cannot wait for llama-server");
    }
}

kvk_status transfer_begin(transfer *call)
{
    channel *own = own_channel();
    call->handle = must(curl_easy_init());
    configure(call);
    curl_multi_add_handle(own->multi, call->handle);
    struct epoll_event hang_up = {.events = EPOLLRDHUP};
    if (call->client >= 0 && epoll_ctl(own->hang_ups, EPOLL_CTL_ADD, call->client, &hang_up) != 0)
        return fail_errno("cannot watch the client's connection");
    return transfer_continue(call);
}

void transfer_hang_up(transfer *call)
{
    if (!call->handle)
        return;
    channel *own = own_channel();
    if (call->client >= 0)
        epoll_ctl(own->hang_ups, EPOLL_CTL_DEL, call->client, NULL);
    curl_multi_remove_handle(own->multi, call->handle);
    curl_easy_cleanup(call->handle);
    call->handle = NULL;
}

void transfer_end(transfer *call)
{
    transfer_hang_up(call);
    curl_slist_free_all(call->request_headers);
    curl_slist_free_all(call->headers);
    free(call->bytes);
    *call = (transfer){0};
}
