#include "serve/http/relay.h"

#include "common/command.h"
#include "common/memory.h"
#include "serve/http/screen.h"
#include "serve/http/transfer.h"
#include "serve/http/tunnel.h"
#include "serve/journal.h"
#include "serve/settings.h"
#include "serve/turn/turn.h"

#include <poll.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <strings.h>
#include <time.h>

enum {
    MAX_BODY = 100 << 20, /* as the server's */
    MAX_BODIES = 512 << 20,
    MAX_VALUES = 2000000,
    VALUE_BYTES = 128, /* once it is parsed */
    PIECE_BYTES = 32 << 10,
    READER_SECONDS = 600,
    LINGER_SECONDS = 3
};

typedef struct refusal {
    unsigned status;
    const char *type, *message;
} refusal;

static const refusal
    malformed = {400, "invalid_request_error", "The request's path or headers are malformed"},
    untrusted = {403, "permission_error", "Cross-origin request not allowed (see --cors-origins)"},
    too_large = {413, "invalid_request_error", "The request is larger than the limit of 100 MiB"},
    too_many = {413, "invalid_request_error", "The request has more than 2,000,000 JSON values"},
    slot_file = {501, "not_supported_error", "kvkeep saves and restores this server's slots"},
    no_server = {502, "server_error", "llama-server does not answer"},
    loading = {503, "unavailable_error", "Loading model"},
    crowded = {503, "unavailable_error", "Too many large requests are waiting; try again"};

typedef struct exchange {
    const server_settings *settings;
    struct MHD_Connection *connection;
    int client;
    char *target;
    char *path; /* decoded; NULL until the headers have come */
    char *body;
    size_t size, capacity;
    size_t parsed_bytes; /* what its JSON may take */
    const refusal *refused;
    bool unread; /* it was refused before its body came */

    turn *turn;
    tunnel *tunnel;
    transfer call;
    size_t passed; /* of the call's bytes */
} exchange;

static atomic_bool is_open;
static kvk_store *open_store;
static atomic_size_t body_bytes;

void relay_open(kvk_store *store)
{
    open_store = store;
    is_open = true;
}

static const char *header(const exchange *request, const char *name)
{
    const char *value = MHD_lookup_connection_value(request->connection, MHD_HEADER_KIND, name);
    return value ? value : "";
}

/* The time that the server takes must not count as the client's silence. */
static void restart_clock(const exchange *request, unsigned seconds)
{
    MHD_set_connection_option(request->connection, MHD_CONNECTION_OPTION_TIMEOUT, 0U);
    MHD_set_connection_option(request->connection, MHD_CONNECTION_OPTION_TIMEOUT, seconds);
}

static enum MHD_Result answer(const exchange *request, long status, struct MHD_Response *response)
{
    restart_clock(request, READER_SECONDS);
    enum MHD_Result queued = MHD_queue_response(request->connection, (unsigned)status, response);
    MHD_destroy_response(response);
    return queued;
}

/* Takes `text`. */
static enum MHD_Result answer_text(const exchange *request, long status, const char *type,
                                   char *text)
{
    struct MHD_Response *response =
        must(MHD_create_response_from_buffer(strlen(text), text, MHD_RESPMEM_MUST_FREE));
    MHD_add_response_header(response, "Content-Type", type);
    const char *origin = header(request, "Origin");
    if (strcmp(request->settings->origins, "*") == 0 ||
        strcmp(request->settings->origins, origin) == 0)
        MHD_add_response_header(response, "Access-Control-Allow-Origin", origin);
    return answer(request, status, response);
}

static enum MHD_Result refuse(const exchange *request, const refusal *why)
{
    char *text = formatted("{\"error\":{\"message\":\"%s\",\"type\":\"%s\",\"code\":%u}}",
                           why->message, why->type, why->status);
    return answer_text(request, why->status, "application/json; charset=utf-8", text);
}

/* ---- The answer --------------------------------------------------------- */

/* Those that describe one connection, and not the message. */
static bool is_for_one_hop(const char *name)
{
    static const char *const names[] = {"Connection",        "Content-Length",   "Expect",
                                        "Keep-Alive",        "Proxy-Connection", "TE",
                                        "Transfer-Encoding", "Trailer",          "Upgrade"};
    for (size_t i = 0; i < COUNT(names); i++)
        if (strcasecmp(name, names[i]) == 0)
            return true;
    return false;
}

static void end_turn(exchange *request)
{
    transfer_hang_up(&request->call);
    if (request->turn)
        turn_end(request->turn, request->call.status, request->call.complete);
    request->turn = NULL;
}

/* The turn ends before the client has the last bytes, so its next request finds the slot free. */
static bool took_piece(exchange *request, kvk_status status)
{
    if (request->turn && request->call.size > 0)
        turn_watch(request->turn, request->call.bytes, request->call.size);
    if (status == KVK_IO && is_open)
        journal_say("%s: %s", request->path, kvk_error());
    if (status != KVK_OK || request->call.complete)
        end_turn(request);
    return status == KVK_OK;
}

static ssize_t pass_piece(void *context, uint64_t position, char *piece, size_t room)
{
    (void)position;
    exchange *request = context;
    transfer *call = &request->call;
    while (request->passed == call->size) {
        if (!call->handle)
            return call->complete ? MHD_CONTENT_READER_END_OF_STREAM
                                  : MHD_CONTENT_READER_END_WITH_ERROR;
        request->passed = call->size = 0;
        took_piece(request, transfer_continue(call));
        restart_clock(request, READER_SECONDS);
    }
    size_t size = call->size - request->passed < room ? call->size - request->passed : room;
    memcpy(piece, call->bytes + request->passed, size);
    request->passed += size;
    return (ssize_t)size;
}

static enum MHD_Result pass_answer(exchange *request)
{
    uint64_t size = MHD_SIZE_UNKNOWN;
    for (const struct curl_slist *line = request->call.headers; line; line = line->next)
        if (strncasecmp(line->data, "Content-Length:", strlen("Content-Length:")) == 0)
            size = strtoull(line->data + strlen("Content-Length:"), NULL, 10);
    struct MHD_Response *response =
        must(MHD_create_response_from_callback(size, PIECE_BYTES, pass_piece, request, NULL));
    for (const struct curl_slist *line = request->call.headers; line; line = line->next) {
        char *value = line->data;
        const char *name = strsep(&value, ":");
        if (value && !is_for_one_hop(name))
            MHD_add_response_header(response, name, value + strspn(value, " \t"));
    }
    return answer(request, request->call.status, response);
}

/* A server may have no metrics, and a router has none unless a model is named. */
static bool adds_metrics(const exchange *request)
{
    long status = request->call.status;
    return status == 200 || status == 501 || (status == 400 && !strchr(request->target, '?'));
}

static enum MHD_Result answer_metrics(exchange *request)
{
    transfer *call = &request->call;
    while (!call->complete)
        if (transfer_continue(call) != KVK_OK)
            return refuse(request, &no_server);
    char *own = journal_metrics(open_store);
    int more = call->status == 200 ? (int)call->size : 0;
    char *both = formatted("%s%.*s", own, more, more > 0 ? call->bytes : "");
    free(own);
    return answer_text(request, 200, "text/plain; version=0.0.4", both);
}

/* ---- The request -------------------------------------------------------- */

/* The path as the server's routes spell it, or "" if it is outside their prefix. */
static const char *route_of(const exchange *request)
{
    size_t length = strlen(server_prefix);
    return strncmp(request->path, server_prefix, length) == 0 ? request->path + length : "";
}

static enum MHD_Result copy_header(void *context, enum MHD_ValueKind kind, const char *name,
                                   const char *value)
{
    (void)kind;
    exchange *request = context;
    /* Metrics are joined as text. */
    bool alters_text = strcasecmp(name, "Accept-Encoding") == 0 || strcasecmp(name, "Range") == 0;
    if (!is_for_one_hop(name) && !(alters_text && strcmp(route_of(request), "/metrics") == 0))
        transfer_add_header(&request->call, name, value);
    return MHD_YES;
}

static const char *api_key_of(const exchange *request)
{
    const char *key = header(request, "Authorization");
    if (!*key)
        key = header(request, "X-Api-Key");
    if (strncmp(key, "Bearer ", strlen("Bearer ")) == 0)
        key += strlen("Bearer ");
    return *key ? key : NULL;
}

static bool only_looks(const char *method)
{
    return strcmp(method, "GET") == 0 || strcmp(method, "HEAD") == 0 ||
           strcmp(method, "OPTIONS") == 0;
}

/* False if the client has left meanwhile: the request may then have no slot of its own. */
static bool take_turn(exchange *request)
{
    transfer *call = &request->call;
    const char *query = strchr(request->target, '?'), *body = NULL;
    size_t size = 0;
    turn_request asked = {
        .who = {api_key_of(request), request->client},
        .method = call->method,
        .path = route_of(request),
        .query = query ? query + 1 : "",
        .body = call->body ? call->body : "",
        .size = call->body_size,
    };
    request->turn = turn_begin(&asked, &body, &size);
    if (body) {
        call->body = body;
        call->body_size = size;
    }
    return !caller_is_gone(&asked.who);
}

static enum MHD_Result forward(exchange *request, const char *method)
{
    const char *route = route_of(request), *body = request->body ? request->body : "";
    bool ready = is_open, gets = strcmp(method, "GET") == 0;
    if (!ready &&
        (!only_looks(method) || strcmp(route, "/health") == 0 || strcmp(route, "/v1/health") == 0))
        return refuse(request, &loading);
    if (!only_looks(method) && asks_for_slot_file(request->target, body, request->size))
        return refuse(request, &slot_file);
    if (ready && gets && request->size == 0 && !strcasecmp(header(request, "Upgrade"), "websocket"))
        request->tunnel = tunnel_open(request->connection, request->target, request->client);
    if (request->tunnel)
        return MHD_YES;

    request->call = (transfer){
        .method = method,
        .target = request->target,
        .body = only_looks(method) ? NULL : body,
        .body_size = only_looks(method) ? 0 : request->size,
        .client = request->client,
    };
    MHD_get_connection_values(request->connection, MHD_HEADER_KIND, copy_header, request);
    if (ready && !take_turn(request))
        return MHD_NO;
    /* The server's refusal of /metrics does not tell whether it has looked at the API key. */
    bool may_see_metrics = ready && gets && strcmp(route, "/metrics") == 0 &&
                           upstream_call(&(caller){api_key_of(request), request->client}, "/props",
                                         NULL, NULL) == KVK_OK;
    if (!took_piece(request, transfer_begin(&request->call)))
        return refuse(request, ready ? &no_server : &loading);
    if (may_see_metrics && adds_metrics(request))
        return answer_metrics(request);
    return pass_answer(request);
}

static bool has_any_control(const char *text)
{
    for (; *text; text++)
        if ((unsigned char)*text < ' ' && *text != '\t')
            return true;
    return false;
}

static enum MHD_Result check_header(void *context, enum MHD_ValueKind kind, const char *name,
                                    const char *value)
{
    (void)kind;
    if (has_any_control(name) || strpbrk(name, " \t") || has_any_control(value))
        ((exchange *)context)->refused = &malformed;
    return MHD_YES;
}

/* A web page whose name leads to 127.0.0.1 must not reach a server that limits its origins. The
 * server checks that only on loopback, which its private socket is not. */
static bool is_rebound(const exchange *request)
{
    struct sockaddr_storage local = {0};
    socklen_t length = sizeof local;
    return strcmp(request->settings->origins, "*") != 0 &&
           getsockname(request->client, (struct sockaddr *)&local, &length) == 0 &&
           is_loopback((struct sockaddr *)&local) &&
           !is_trusted_host(header(request, "Host"), request->settings->origins);
}

static void screen_headers(exchange *request)
{
    size_t length = strcspn(request->target, "?#");
    request->path = must(strndup(request->target, length));
    length = url_decode(request->path, length);
    request->path[length] = '\0';
    MHD_get_connection_values(request->connection, MHD_HEADER_KIND, check_header, request);
    if (request->target[0] != '/' || strlen(request->path) != length ||
        has_any_control(request->target) || strpbrk(request->target, " \t"))
        request->refused = &malformed;
    else if (strtoull(header(request, "Content-Length"), NULL, 10) > MAX_BODY)
        request->refused = &too_large;
    else if (is_rebound(request))
        request->refused = &untrusted;
}

static void drop_body(exchange *request)
{
    body_bytes -= request->capacity + request->parsed_bytes;
    request->capacity = request->parsed_bytes = 0;
    free(request->body);
    request->body = NULL;
}

static const refusal *make_room(exchange *request, size_t size)
{
    if (size > MAX_BODY)
        return &too_large;
    if (size < request->capacity)
        return NULL;
    size_t capacity = size + size / 4 + 1;
    body_bytes += capacity - request->capacity;
    request->capacity = capacity;
    char *larger = body_bytes > MAX_BODIES ? NULL : realloc(request->body, capacity);
    if (!larger)
        return &crowded;
    request->body = larger;
    return NULL;
}

/* Parsed, a small value takes up to eighty times its bytes. */
static const refusal *make_room_to_parse(exchange *request)
{
    size_t values = request->body ? count_json_values(request->body) : 0;
    if (values > MAX_VALUES)
        return &too_many;
    request->parsed_bytes = values * VALUE_BYTES;
    body_bytes += request->parsed_bytes;
    return values > 0 && body_bytes > MAX_BODIES ? &crowded : NULL;
}

/* No answer can be sent in the middle of a body, so one that is refused is read to its end. */
static enum MHD_Result take_upload(exchange *request, const char *bytes, size_t size)
{
    if (!request->refused)
        request->refused = make_room(request, request->size + size);
    if (request->refused)
        drop_body(request);
    else
        *(char *)mempcpy(request->body + request->size, bytes, size) = '\0';
    request->size += size;
    return request->size > MAX_BODIES ? MHD_NO : MHD_YES;
}

void *relay_begin(void *settings, const char *target, struct MHD_Connection *connection)
{
    exchange *request = must(calloc(1, sizeof *request));
    request->settings = settings;
    request->connection = connection;
    request->client =
        MHD_get_connection_info(connection, MHD_CONNECTION_INFO_CONNECTION_FD)->connect_fd;
    request->target = must(strdup(target ? target : ""));
    return request;
}

enum MHD_Result relay_handle(void *unused, struct MHD_Connection *connection, const char *url,
                             const char *method, const char *version, const char *upload,
                             size_t *upload_size, void **context)
{
    (void)unused, (void)connection, (void)url, (void)version;
    exchange *request = *context;
    if (!request->path) {
        screen_headers(request);
        request->unread = request->refused != NULL;
        return request->refused ? refuse(request, request->refused) : MHD_YES;
    }
    size_t size = *upload_size;
    *upload_size = 0;
    if (size > 0)
        return take_upload(request, upload, size);
    if (!request->refused)
        request->refused = make_room_to_parse(request);
    return request->refused ? refuse(request, request->refused) : forward(request, method);
}

/* Closing a socket with unread bytes resets it, and the client may then never see its refusal. */
static void linger(int client)
{
    char ignored[PIECE_BYTES];
    struct pollfd readable = {.fd = client, .events = POLLIN};
    shutdown(client, SHUT_WR);
    for (time_t end = time(NULL) + LINGER_SECONDS; time(NULL) < end;)
        if (poll(&readable, 1, 1000) > 0 && recv(client, ignored, sizeof ignored, 0) <= 0)
            return;
}

void relay_end(void *unused, struct MHD_Connection *connection, void **context,
               enum MHD_RequestTerminationCode how)
{
    (void)unused, (void)connection;
    exchange *request = *context;
    if (!request)
        return;
    end_turn(request);
    transfer_end(&request->call);
    tunnel_release(request->tunnel);
    drop_body(request);
    if (request->unread)
        linger(request->client);
    else if (how == MHD_REQUEST_TERMINATED_COMPLETED_OK && !request->tunnel)
        restart_clock(request, RELAY_IDLE_SECONDS);
    free(request->path);
    free(request->target);
    free(request);
    *context = NULL;
}
