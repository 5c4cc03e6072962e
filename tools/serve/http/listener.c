#include "serve/http/listener.h"

#include "common/human.h"
#include "common/memory.h"
#include "common/text.h"
#include "serve/http/relay.h"
#include "serve/http/screen.h"
#include "serve/http/tunnel.h"
#include "serve/journal.h"

#include <errno.h>
#include <netdb.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

enum {
    MAX_ADDRESSES = 8,
    MAX_CONNECTIONS = 512,
    HEADER_BYTES = 128 << 10
};

typedef struct listener {
    union {
        struct sockaddr any;
        struct sockaddr_storage room;
        struct sockaddr_un local;
    } address;
    socklen_t length;
    struct MHD_Daemon *daemon;
} listener;

static listener listeners[MAX_ADDRESSES];
static size_t listener_count;
static char *tls_key, *tls_certificate;

static phrase url_of(const listener *at)
{
    phrase url = {0};
    char host[NI_MAXHOST] = "", port[NI_MAXSERV] = "";
    int family = at->address.any.sa_family;
    if (family == AF_UNIX) {
        phrase_add(&url, "unix://%s", at->address.local.sun_path);
        return url;
    }
    getnameinfo(&at->address.any, at->length, host, sizeof host, port, sizeof port,
                NI_NUMERICHOST | NI_NUMERICSERV);
    phrase_add(&url, family == AF_INET6 ? "%s://[%s]:%s" : "%s://%s:%s", tls_key ? "https" : "http",
               host, port);
    return url;
}

static kvk_status resolve(const char *host, const char *port, listener *at)
{
    const char *suffix = strrchr(host, '.');
    if (suffix && strcmp(suffix, ".sock") == 0) {
        if (strlen(host) >= sizeof at->address.local.sun_path)
            return FAIL(KVK_LIMIT, "%s is too long for a socket; choose a shorter path", host);
        at->address.local.sun_family = AF_UNIX;
        memcpy(at->address.local.sun_path, host, strlen(host));
        at->length = sizeof at->address.local;
        return KVK_OK;
    }
    struct addrinfo wanted = {.ai_socktype = SOCK_STREAM, .ai_flags = AI_NUMERICSERV}, *found;
    int code = getaddrinfo(host, port, &wanted, &found);
    if (code != 0)
        return FAIL(KVK_INVALID, "cannot listen on \"%s\": %s", host, gai_strerror(code));
    /* More clients of "localhost" try IPv4 alone than IPv6 alone. */
    const struct addrinfo *chosen = found;
    while (chosen->ai_family != AF_INET && chosen->ai_next)
        chosen = chosen->ai_next;
    memcpy(&at->address, chosen->ai_addr, chosen->ai_addrlen);
    at->length = chosen->ai_addrlen;
    freeaddrinfo(found);
    return KVK_OK;
}

static kvk_status add_listener(const char *host, const server_settings *settings)
{
    if (listener_count == MAX_ADDRESSES)
        return FAIL(KVK_LIMIT, "--host has more than %d addresses", MAX_ADDRESSES);
    listener *at = &listeners[listener_count++];
    TRY(resolve(host, settings->port, at));
    /* The server makes this check too, but sees only its private socket. */
    if (settings->has_open_tools && at->address.any.sa_family != AF_UNIX &&
        !is_loopback(&at->address.any))
        return FAIL(KVK_INVALID,
                    "the server's tools would be open to whoever can reach %s; give the server an "
                    "--api-key, or listen on 127.0.0.1",
                    host);
    return KVK_OK;
}

static kvk_status read_pem(const char *path, char **text)
{
    FILE *file = fopen(path, "re");
    if (!file)
        return fail_errno(path);
    size_t capacity = 0;
    bool read = getdelim(text, &capacity, '\0', file) > 0;
    fclose(file);
    return read ? KVK_OK : FAIL(KVK_INVALID, "%s is empty, or is not a file", path);
}

kvk_status listeners_resolve(const server_settings *settings)
{
    char *hosts = must(strdup(settings->hosts)), *rest = hosts;
    kvk_status status = KVK_OK;
    for (char *host; status == KVK_OK && (host = strtok_r(rest, ",[]", &rest));)
        status = add_listener(host + strspn(host, " "), settings);
    free(hosts);
    TRY(status);
    if (listener_count == 0)
        return FAIL(KVK_INVALID, "--host has no address");
    if (!settings->tls_key)
        return KVK_OK;
    TRY(read_pem(settings->tls_key, &tls_key));
    return read_pem(settings->tls_certificate, &tls_certificate);
}

/* A proxy that was killed leaves its socket's name behind. */
static void remove_if_dead(int fd, const listener *at)
{
    struct stat about;
    const char *path = at->address.local.sun_path;
    if (lstat(path, &about) == 0 && S_ISSOCK(about.st_mode) &&
        connect(fd, &at->address.any, at->length) != 0 && errno == ECONNREFUSED)
        unlink(path);
}

static kvk_status bind_to(int fd, listener *at)
{
    int yes = 1, only_ipv6 = listener_count > 1;
    setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &yes, sizeof yes);
    if (at->address.any.sa_family == AF_INET6)
        setsockopt(fd, IPPROTO_IPV6, IPV6_V6ONLY, &only_ipv6, sizeof only_ipv6);
    if (at->address.any.sa_family == AF_UNIX)
        remove_if_dead(fd, at);
    if (bind(fd, &at->address.any, at->length) == 0 && listen(fd, SOMAXCONN) == 0 &&
        getsockname(fd, &at->address.any, &at->length) == 0)
        return KVK_OK;
    const char *cause = strerror(errno);
    close(fd);
    return FAIL(KVK_IO, "cannot listen on %s: %s; choose another --host or --port", url_of(at).text,
                cause);
}

static kvk_status start(listener *at, const server_settings *settings)
{
    int fd = socket(at->address.any.sa_family, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (fd < 0)
        return fail_errno("cannot make a socket");
    TRY(bind_to(fd, at));
    struct MHD_OptionItem tls[] = {
        {MHD_OPTION_HTTPS_MEM_KEY, 0, tls_key},
        {MHD_OPTION_HTTPS_MEM_CERT, 0, tls_certificate},
        {MHD_OPTION_END, 0, NULL},
    };
    unsigned flags = MHD_USE_THREAD_PER_CONNECTION | MHD_USE_POLL_INTERNAL_THREAD | MHD_USE_ITC |
                     MHD_ALLOW_UPGRADE | (tls_key ? MHD_USE_TLS : 0);
    /* clang-format off */
    at->daemon = MHD_start_daemon(flags, 0, NULL, NULL, relay_handle, NULL,
        MHD_OPTION_LISTEN_SOCKET, fd,
        MHD_OPTION_URI_LOG_CALLBACK, relay_begin, settings,
        MHD_OPTION_NOTIFY_COMPLETED, relay_end, NULL,
        MHD_OPTION_CONNECTION_LIMIT, (unsigned)MAX_CONNECTIONS,
        MHD_OPTION_CONNECTION_MEMORY_LIMIT, (size_t)HEADER_BYTES,
        MHD_OPTION_CONNECTION_TIMEOUT, (unsigned)RELAY_IDLE_SECONDS,
        MHD_OPTION_ARRAY, tls_key ? tls : &tls[2],
        MHD_OPTION_END);
    /* clang-format on */
    if (at->daemon)
        return KVK_OK;
    return FAIL(KVK_IO, "cannot serve %s%s", url_of(at).text,
                tls_key ? "; check that the TLS key and certificate are PEM files that match" : "");
}

kvk_status listeners_start(const server_settings *settings)
{
    /* A connection takes five descriptors. */
    struct rlimit files;
    if (getrlimit(RLIMIT_NOFILE, &files) == 0)
        setrlimit(RLIMIT_NOFILE, &(struct rlimit){files.rlim_max, files.rlim_max});
    kvk_status status = KVK_OK;
    for (size_t i = 0; i < listener_count && status == KVK_OK; i++)
        status = start(&listeners[i], settings);
    if (status != KVK_OK)
        listeners_stop();
    return status;
}

json_t *listeners_urls(void)
{
    json_t *urls = json_array();
    for (size_t i = 0; i < listener_count; i++)
        json_array_append_new(urls, text_json(url_of(&listeners[i]).text));
    return urls;
}

void listeners_announce(const char *words)
{
    for (size_t i = 0; i < listener_count; i++)
        journal_say("%s %s", words, url_of(&listeners[i]).text);
}

void listeners_stop(void)
{
    tunnels_close();
    for (listener *at = listeners; at < listeners + listener_count && at->daemon; at++) {
        MHD_stop_daemon(at->daemon);
        if (at->address.any.sa_family == AF_UNIX)
            unlink(at->address.local.sun_path);
    }
}
