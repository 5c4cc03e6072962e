#include "serve/http/screen.h"

#include "common/memory.h"

#include <arpa/inet.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

enum {
    MAX_DECODINGS = 3 /* a router's, its child's, and one to spare */
};

static long hexadecimal(const char *text, size_t left, size_t digits)
{
    char copy[5] = "";
    memcpy(copy, text, left < digits ? left : digits);
    return strspn(copy, "0123456789abcdefABCDEF") == digits ? strtol(copy, NULL, 16) : -1;
}

size_t url_decode(char *text, size_t size)
{
    size_t length = 0;
    for (size_t i = 0; i < size; i++) {
        bool wide = i + 1 < size && text[i + 1] == 'u';
        size_t digits = wide ? 4 : 2, first = i + 1 + wide;
        long code = text[i] == '%' ? hexadecimal(text + first, size - first, digits) : -1;
        if (code < 0 || (wide && code > 0x7f)) {
            text[length++] = text[i];
            continue;
        }
        text[length++] = (char)code;
        i = first + digits - 1;
    }
    return length;
}

/* For free(), with spaces in place of zeros. */
static char *fully_decoded(const char *text, size_t size)
{
    char *copy = must(malloc(size + 1));
    memcpy(copy, text, size);
    for (int i = 0; i < MAX_DECODINGS; i++)
        size = url_decode(copy, size);
    for (size_t i = 0; i < size; i++)
        if (!copy[i])
            copy[i] = ' ';
    copy[size] = '\0';
    return copy;
}

static bool names_file_action(const char *text)
{
    while ((text = strstr(text, "action"))) {
        text += strlen("action");
        text += strspn(text, " \t=");
        if (strncmp(text, "save", strlen("save")) == 0 ||
            strncmp(text, "restore", strlen("restore")) == 0)
            return true;
    }
    return false;
}

/* The server also takes parameters from a body that is labelled as a form. */
bool asks_for_slot_file(const char *target, const char *body, size_t size)
{
    char *route = fully_decoded(target, strlen(target));
    char *form = strstr(route, "slot") ? fully_decoded(body, size) : NULL;
    bool asks = form && (names_file_action(route) || names_file_action(form));
    free(form);
    free(route);
    return asks;
}

size_t count_json_values(const char *body)
{
    size_t count = 0;
    body += strspn(body, " \t\r\n");
    if (*body != '{' && *body != '[')
        return 0;
    for (bool quoted = false; (body = strpbrk(body, quoted ? "\"\\" : "\"{[,")); body++) {
        if (*body == '"')
            quoted = !quoted;
        else if (!quoted)
            count++;
        else if (body[1])
            body++;
    }
    return count;
}

static bool is_loopback_ipv6(const struct in6_addr *address)
{
    return IN6_IS_ADDR_LOOPBACK(address) ||
           (IN6_IS_ADDR_V4MAPPED(address) && address->s6_addr[12] == IN_LOOPBACKNET);
}

static bool is_loopback_ipv4(const struct in_addr *address)
{
    return ntohl(address->s_addr) >> IN_CLASSA_NSHIFT == IN_LOOPBACKNET;
}

bool is_loopback(const struct sockaddr *address)
{
    if (address->sa_family == AF_INET6)
        return is_loopback_ipv6(&((const struct sockaddr_in6 *)address)->sin6_addr);
    return address->sa_family == AF_INET &&
           is_loopback_ipv4(&((const struct sockaddr_in *)address)->sin_addr);
}

static bool names_this_machine(const char *host)
{
    char *name = must(*host == '[' ? strndup(host + 1, strcspn(host + 1, "]"))
                                   : strndup(host, strcspn(host, ":")));
    struct in_addr ipv4;
    struct in6_addr ipv6;
    bool local = strcasecmp(name, "localhost") == 0 ||
                 (inet_pton(AF_INET, name, &ipv4) && (!ipv4.s_addr || is_loopback_ipv4(&ipv4))) ||
                 (inet_pton(AF_INET6, name, &ipv6) &&
                  (IN6_IS_ADDR_UNSPECIFIED(&ipv6) || is_loopback_ipv6(&ipv6)));
    free(name);
    return local;
}

bool is_trusted_host(const char *host, const char *origins)
{
    for (const char *at = origins; (at = strstr(at, "://"));) {
        at += strlen("://");
        if (strcspn(at, ", ") == strlen(host) && strncasecmp(at, host, strlen(host)) == 0)
            return true;
    }
    return names_this_machine(host);
}
