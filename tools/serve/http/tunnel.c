#include "serve/http/tunnel.h"

#include "base/system.h"
#include "common/memory.h"
#include "serve/http/transfer.h"

#include <errno.h>
#include <poll.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <strings.h>
#include <sys/un.h>
#include <unistd.h>

enum {
    BUFFER_BYTES = 16 << 10,
    CLOSING_POLL_MS = 200
};

/* Bytes that were read from one side, and wait to be written to the other. */
typedef struct flow {
    char bytes[BUFFER_BYTES];
    size_t sent, size;
} flow;

struct tunnel {
    int server, client;
    struct MHD_UpgradeResponseHandle *upgrade;
    atomic_int holders; /* its request, and its pump */
    flow up, down;
};

static atomic_bool closing;
static atomic_int tunnel_count;

/* Moves what it can without waiting, and says in `next` what to wait for. */
static bool advance(flow *waiting, int from, int to, struct pollfd *next)
{
    if (waiting->sent == waiting->size) {
        ssize_t got = recv(from, waiting->bytes, sizeof waiting->bytes, MSG_DONTWAIT);
        if (got == 0 || (got < 0 && errno != EAGAIN))
            return false;
        waiting->sent = 0;
        waiting->size = got < 0 ? 0 : (size_t)got;
    }
    size_t left = waiting->size - waiting->sent;
    ssize_t put = left ? send(to, waiting->bytes + waiting->sent, left, MSG_DONTWAIT) : 0;
    if (put < 0 && errno != EAGAIN)
        return false;
    waiting->sent += put < 0 ? 0 : (size_t)put;
    *next = waiting->sent < waiting->size ? (struct pollfd){.fd = to, .events = POLLOUT}
                                          : (struct pollfd){.fd = from, .events = POLLIN};
    return true;
}

static void *pump(void *context)
{
    tunnel *open = context;
    struct pollfd next[2];
    while (!closing && advance(&open->up, open->client, open->server, &next[0]) &&
           advance(&open->down, open->server, open->client, &next[1]))
        poll(next, 2, CLOSING_POLL_MS);
    MHD_upgrade_action(open->upgrade, MHD_UPGRADE_ACTION_CLOSE);
    tunnel_release(open);
    return NULL;
}

/* With TLS the connection's own thread does the encrypting, so this must return. */
static void take_over(void *context, struct MHD_Connection *connection, void *request,
                      const char *early, size_t early_size, MHD_socket client,
                      struct MHD_UpgradeResponseHandle *upgrade)
{
    (void)connection, (void)request;
    tunnel *open = context;
    open->client = client;
    open->upgrade = upgrade;
    open->holders++;
    pthread_t thread;
    if ((early_size == 0 || send(open->server, early, early_size, 0) > 0) &&
        thread_start(&thread, pump, open) == 0) {
        pthread_detach(thread);
        return;
    }
    open->holders--;
    MHD_upgrade_action(upgrade, MHD_UPGRADE_ACTION_CLOSE);
}

static enum MHD_Result send_header(void *context, enum MHD_ValueKind kind, const char *name,
                                   const char *value)
{
    (void)kind;
    return dprintf(*(int *)context, "%s: %s\r\n", name, value) > 0 ? MHD_YES : MHD_NO;
}

/* Byte by byte, since what follows the headers is the client's. */
static bool read_headers(int server, int client, char *text, size_t room)
{
    struct pollfd both[] = {{.fd = server, .events = POLLIN}, {.fd = client, .events = POLLRDHUP}};
    for (size_t size = 0; size + 1 < room; size++) {
        while (!closing && poll(both, 2, CLOSING_POLL_MS) <= 0)
            continue;
        if (closing || both[1].revents || recv(server, text + size, 1, 0) != 1)
            return false;
        if (size >= 3 && memcmp(text + size - 3, "\r\n\r\n", 4) == 0)
            return true;
    }
    return false;
}

static bool shake_hands(tunnel *open, struct MHD_Connection *connection, const char *target,
                        char *headers)
{
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    snprintf(address.sun_path, sizeof address.sun_path, "%s", server_socket);
    if (connect(open->server, (struct sockaddr *)&address, sizeof address) != 0)
        return false;
    dprintf(open->server, "GET %s HTTP/1.1\r\n", target);
    MHD_get_connection_values(connection, MHD_HEADER_KIND, send_header, &open->server);
    dprintf(open->server, "\r\n");
    return read_headers(open->server, open->client, headers, BUFFER_BYTES) &&
           strncmp(headers, "HTTP/1.1 101", strlen("HTTP/1.1 101")) == 0;
}

static bool queue_agreement(tunnel *open, struct MHD_Connection *connection, char *headers)
{
    struct MHD_Response *response = must(MHD_create_response_for_upgrade(take_over, open));
    for (char *line; (line = strsep(&headers, "\r\n"));) {
        const char *name = strsep(&line, ":");
        if (line && strcasecmp(name, "Connection") != 0)
            MHD_add_response_header(response, name, line + strspn(line, " "));
    }
    bool queued = MHD_queue_response(connection, MHD_HTTP_SWITCHING_PROTOCOLS, response);
    MHD_destroy_response(response);
    return queued;
}

tunnel *tunnel_open(struct MHD_Connection *connection, const char *target, int client)
{
    tunnel *open = must(calloc(1, sizeof *open));
    open->server = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    open->client = client;
    open->holders = 1;
    tunnel_count++;
    char headers[BUFFER_BYTES] = "";
    if (!closing && shake_hands(open, connection, target, headers) &&
        queue_agreement(open, connection, headers))
        return open;
    tunnel_release(open);
    return NULL;
}

void tunnel_release(tunnel *open)
{
    if (!open || --open->holders > 0)
        return;
    close(open->server);
    free(open);
    tunnel_count--;
}

void tunnels_close(void)
{
    closing = true;
    while (tunnel_count > 0)
        poll(NULL, 0, 1);
}
