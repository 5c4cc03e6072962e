#include "remote/aws/keys.h"

#include "base/arguments.h"

#include <openssl/crypto.h>
#include <openssl/hmac.h>
#include <openssl/sha.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

enum {
    SECRET_PIECE = 6,
    DIGEST = SHA256_DIGEST_LENGTH,
    MAX_HEADERS = 16
};

kvk_status kvr_keys_make(const char *id, const char *secret, const char *token, kvr_keys *keys)
{
    *keys = (kvr_keys){0};
    TRY(kvr_take(id, "AWS_ACCESS_KEY_ID", &keys->id));
    TRY(kvr_take(secret, "AWS_SECRET_ACCESS_KEY", &keys->secret));
    TRY(kvr_take(token, "AWS_SESSION_TOKEN", &keys->token));
    if (!keys->id || !keys->secret)
        return FAIL(KVK_INVALID, "half of the credentials are missing: set %s",
                    keys->id ? "AWS_SECRET_ACCESS_KEY" : "AWS_ACCESS_KEY_ID");
    if (strpbrk(keys->id, " ,/"))
        return FAIL(KVK_INVALID, "AWS_ACCESS_KEY_ID cannot have a space, a comma or a slash in it");
    return KVK_OK;
}

static void free_secret(char *secret)
{
    if (secret)
        OPENSSL_cleanse(secret, strlen(secret));
    free(secret);
}

void kvr_keys_free(kvr_keys *keys)
{
    free_secret(keys->id);
    free_secret(keys->secret);
    free_secret(keys->token);
    *keys = (kvr_keys){0};
}

/* By pieces, since an echo may be cut short or partly escaped. */
static bool has_piece_of(const char *text, const char *secret)
{
    size_t length = secret ? strlen(secret) : 0;
    size_t piece = length < SECRET_PIECE ? length : SECRET_PIECE;
    for (size_t at = 0; piece > 0 && at + piece <= length; at++)
        if (memmem(text, strlen(text), secret + at, piece))
            return true;
    return false;
}

bool kvr_keys_may_quote(const kvr_keys *keys, const char *text)
{
    for (const char *at = text; *at; at++)
        if (*at < ' ' || *at > '~')
            return false;
    return text[0] && !has_piece_of(text, keys->id) && !has_piece_of(text, keys->secret) &&
           !has_piece_of(text, keys->token);
}

/* ---- Signing ------------------------------------------------------------ */

typedef struct hex {
    char text[2 * DIGEST + 1];
} hex;

static hex hex_of(const uint8_t *digest)
{
    hex result;
    for (size_t i = 0; i < DIGEST; i++)
        snprintf(result.text + 2 * i, 3, "%02x", digest[i]);
    return result;
}

kvk_status kvr_header_add(struct curl_slist **headers, const char *name, const char *value)
{
    char *line = NULL;
    TRY(kvr_s3_format(&line, "%s: %s", name, value));
    struct curl_slist *longer = curl_slist_append(*headers, line);
    free_secret(line);
    if (!longer)
        return FAIL_MEMORY();
    *headers = longer;
    return KVK_OK;
}

static int by_name(const void *a, const void *b)
{
    const char *left = *(const char *const *)a, *right = *(const char *const *)b;
    size_t ours = strcspn(left, ":"), theirs = strcspn(right, ":");
    int order = strncmp(left, right, ours < theirs ? ours : theirs);
    return order != 0 ? order : (ours > theirs) - (ours < theirs);
}

static bool feed(EVP_MD_CTX *hash, const char *text, size_t length, const char *end)
{
    return EVP_DigestUpdate(hash, text, length) && EVP_DigestUpdate(hash, end, strlen(end));
}

/* Hashes the canonical request, and lists the names of its headers. */
static bool summarise(const kvr_signing *request, const char *path,
                      const struct curl_slist *headers, char *names, uint8_t *digest)
{
    const char *lines[MAX_HEADERS];
    size_t count = 0, path_length = strcspn(path, "?");
    for (; headers && count < MAX_HEADERS; headers = headers->next)
        lines[count++] = headers->data;
    qsort(lines, count, sizeof *lines, by_name);
    const char *query = path + path_length + (path[path_length] == '?');
    EVP_MD_CTX *hash = EVP_MD_CTX_new();
    bool fed = hash && EVP_DigestInit_ex(hash, EVP_sha256(), NULL) &&
               feed(hash, request->method, strlen(request->method), "\n") &&
               feed(hash, path, path_length, "\n") && feed(hash, query, strlen(query), "\n");
    for (size_t i = 0, used = 0; fed && i < count; i++) {
        size_t name = strcspn(lines[i], ":");
        const char *value = lines[i] + name + 2;
        fed = feed(hash, lines[i], name, ":") && feed(hash, value, strlen(value), "\n");
        used += (size_t)sprintf(names + used, "%s%.*s", i ? ";" : "", (int)name, lines[i]);
    }
    fed = fed && feed(hash, "\n", 1, names) && feed(hash, "\n", 1, hex_of(request->sha256).text) &&
          EVP_DigestFinal_ex(hash, digest, NULL);
    EVP_MD_CTX_free(hash);
    return fed;
}

static bool mix(const void *key, size_t size, const char *text, size_t length, uint8_t *result)
{
    return HMAC(EVP_sha256(), key, (int)size, (const uint8_t *)text, length, result, NULL) != NULL;
}

/* The key is derived through each part of the scope in turn. */
static kvk_status seal(const char *secret, const char *scope, const char *text, uint8_t *result)
{
    char *first = NULL;
    TRY(kvr_s3_format(&first, "AWS4%s", secret));
    uint8_t key[DIGEST];
    bool mixed = mix(first, strlen(first), scope, strcspn(scope, "/"), result);
    free_secret(first);
    while (mixed && (scope = strchr(scope, '/'))) {
        scope++;
        mixed = mix(memcpy(key, result, DIGEST), DIGEST, scope, strcspn(scope, "/"), result);
    }
    mixed = mixed && mix(memcpy(key, result, DIGEST), DIGEST, text, strlen(text), result);
    OPENSSL_cleanse(key, sizeof key);
    return mixed ? KVK_OK : FAIL_MEMORY();
}

kvk_status kvr_sign(const kvr_signing *request, struct curl_slist **headers)
{
    const char *authority = strstr(request->url, "://") + 3;
    const char *path = authority + strcspn(authority, "/");
    char host[1024], date[20], scope[128], names[MAX_HEADERS * 64] = "", text[256];
    snprintf(host, sizeof host, "%.*s", (int)(path - authority), authority);
    struct tm parts;
    strftime(date, sizeof date, "%Y%m%dT%H%M%SZ", gmtime_r(&(time_t){time(NULL)}, &parts));
    snprintf(scope, sizeof scope, "%.8s/%s/%s/aws4_request", date, request->region,
             request->service);
    TRY(kvr_header_add(headers, "host", host));
    TRY(kvr_header_add(headers, "x-amz-date", date));
    TRY(kvr_header_add(headers, "x-amz-content-sha256", hex_of(request->sha256).text));
    if (request->keys->token)
        TRY(kvr_header_add(headers, "x-amz-security-token", request->keys->token));

    uint8_t digest[DIGEST];
    if (!summarise(request, path, *headers, names, digest))
        return FAIL_MEMORY();
    snprintf(text, sizeof text, "AWS4-HMAC-SHA256\n%s\n%s\n%s", date, scope, hex_of(digest).text);
    TRY(seal(request->keys->secret, scope, text, digest));
    char *value = NULL;
    TRY(kvr_s3_format(&value, "AWS4-HMAC-SHA256 Credential=%s/%s, SignedHeaders=%s, Signature=%s",
                      request->keys->id, scope, names, hex_of(digest).text));
    kvk_status status = kvr_header_add(headers, "authorization", value);
    free(value);
    return status;
}
