#include "remote/s3/config.h"

#include "base/arguments.h"

#include <curl/curl.h>
#include <errno.h>
#include <jansson.h>
#include <openssl/crypto.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <strings.h>
#include <unistd.h>

#define LOWER_CASE "abcdefghijklmnopqrstuvwxyz"
#define UPPER_CASE "ABCDEFGHIJKLMNOPQRSTUVWXYZ"
#define DIGITS "0123456789"
#define BLANKS " \t\r\n"

enum {
    MAX_SETTING = 16384,
    MAX_BUCKET = 255,
    MAX_REGION = 63,
    SECRET_PIECE = 6
};

kvk_status kvr_s3_format(char **text, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    int length = vasprintf(text, format, arguments);
    va_end(arguments);
    if (length >= 0)
        return KVK_OK;
    *text = NULL;
    return FAIL_MEMORY();
}

static bool made_of(const char *text, const char *allowed)
{
    return text[strspn(text, allowed)] == '\0';
}

static bool has_control(const char *text)
{
    for (; *text; text++)
        if ((unsigned char)*text < ' ' || *text == '\x7f')
            return true;
    return false;
}

/* ---- Settings ----------------------------------------------------------- */

/* Blanks at the ends go, as a file with CRLF leaves them. Empty text leaves *copy alone. */
static kvk_status take(const char *text, const char *name, char **copy)
{
    if (!text)
        return KVK_OK;
    text += strspn(text, BLANKS);
    size_t length = strlen(text);
    while (length > 0 && strchr(BLANKS, text[length - 1]))
        length--;
    if (length == 0)
        return KVK_OK;
    if (length > MAX_SETTING)
        return FAIL(KVK_LIMIT, "%s is past the limit of %d bytes", name, MAX_SETTING);
    TRY(kvr_s3_format(copy, "%.*s", (int)length, text));
    if (has_control(*copy))
        return FAIL(KVK_INVALID, "%s has a line break or another control character in it", name);
    return KVK_OK;
}

/* `given`, or else the first of the variables that is set. `other` may be NULL. */
static kvk_status setting(const char *given, const char *variable, const char *other, char **copy)
{
    TRY(take(given ? given : getenv(variable), variable, copy));
    return *copy || given || !other ? KVK_OK : take(getenv(other), other, copy);
}

static kvk_status read_credentials(const kvk_remote_options *options, kvr_config *config)
{
    /* A key must never be paired with another identity's secret or token. */
    const char *unset = options->access_key_id ? "" : NULL;
    TRY(setting(options->access_key_id, "AWS_ACCESS_KEY_ID", NULL, &config->access_key_id));
    TRY(setting(options->secret_access_key ? options->secret_access_key : unset,
                "AWS_SECRET_ACCESS_KEY", NULL, &config->secret_access_key));
    TRY(setting(options->session_token ? options->session_token : unset, "AWS_SESSION_TOKEN", NULL,
                &config->session_token));
    if (!config->access_key_id && !config->secret_access_key)
        return FAIL(KVK_INVALID,
                    "there are no credentials: set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY");
    if (!config->access_key_id || !config->secret_access_key)
        return FAIL(KVK_INVALID, "half of the credentials are missing: set %s",
                    config->access_key_id ? "AWS_SECRET_ACCESS_KEY" : "AWS_ACCESS_KEY_ID");
    if (strpbrk(config->access_key_id, " ,/"))
        return FAIL(KVK_INVALID, "AWS_ACCESS_KEY_ID cannot have a space, a comma or a slash in it");
    return KVK_OK;
}

static kvk_status read_region(const kvk_remote_options *options, kvr_config *config)
{
    TRY(setting(options->region, "AWS_REGION", "AWS_DEFAULT_REGION", &config->region));
    if (!config->region)
        return kvr_s3_format(&config->region, "us-east-1");
    if (strlen(config->region) > MAX_REGION ||
        !made_of(config->region, LOWER_CASE UPPER_CASE DIGITS "-_"))
        return FAIL(KVK_INVALID, "AWS_REGION must be a name such as eu-west-1");
    return KVK_OK;
}

static kvk_status read_ca_bundle(const kvk_remote_options *options, kvr_config *config)
{
    TRY(setting(options->ca_bundle, "AWS_CA_BUNDLE", NULL, &config->ca_bundle));
    if (config->ca_bundle && access(config->ca_bundle, R_OK) != 0)
        return FAIL(KVK_INVALID, "cannot read %s, which AWS_CA_BUNDLE names: %s", config->ca_bundle,
                    strerror(errno));
    return KVK_OK;
}

static kvk_status read_limits(const kvk_remote_options *options, kvr_config *config)
{
    if (options->timeout_ms <= 0)
        return FAIL(KVK_INVALID, "the time-out of a connection must be 1 ms or more");
    if (options->retries > KVK_MAX_RETRIES)
        return FAIL(KVK_LIMIT, "%" PRIu32 " retries are past the limit of %d", options->retries,
                    KVK_MAX_RETRIES);
    config->timeout_ms = options->timeout_ms < INT32_MAX ? options->timeout_ms : INT32_MAX;
    config->retries = options->retries;
    return KVK_OK;
}

/* ---- s3://bucket/prefix ------------------------------------------------- */

/* Servers and proxies disagree on what the parts "", "." and ".." mean. */
static kvk_status check_prefix(const char *prefix)
{
    json_t *unicode = json_string(prefix);
    bool valid = unicode && !has_control(prefix);
    json_decref(unicode);
    if (!valid)
        return FAIL(KVK_INVALID, "the URL's prefix must be UTF-8 without control characters");
    for (const char *part = prefix; *part; part += strcspn(part, "/") + 1) {
        size_t length = strcspn(part, "/");
        if (length <= 2 && strspn(part, ".") == length)
            return FAIL(KVK_INVALID, "the URL's prefix cannot have \"//\", \".\" or \"..\" in it");
    }
    return KVK_OK;
}

static kvk_status encode_prefix(kvr_config *config)
{
    char *escaped = curl_easy_escape(NULL, config->prefix, 0);
    if (!escaped)
        return FAIL_MEMORY();
    for (char *slash = escaped; (slash = strstr(slash, "%2F"));) {
        memmove(slash + 1, slash + 3, strlen(slash + 3) + 1);
        *slash = '/';
    }
    kvk_status status = kvr_s3_format(&config->encoded_prefix, "%s", escaped);
    curl_free(escaped);
    return status;
}

/* A URL that is refused is not quoted: somebody may have put a password in it. */
static kvk_status read_url(const char *url, kvr_config *config)
{
    static const char scheme[] = "s3://";
    if (!url || strncasecmp(url, scheme, strlen(scheme)) != 0)
        return FAIL(KVK_INVALID, "the URL must be s3://bucket or s3://bucket/prefix; a server's "
                                 "address goes in AWS_ENDPOINT_URL");
    const char *bucket = url + strlen(scheme);
    size_t length = strcspn(bucket, "/");
    if (length == 0 || length > MAX_BUCKET || bucket[0] == '.' ||
        strspn(bucket, LOWER_CASE UPPER_CASE DIGITS ".-_") != length)
        return FAIL(KVK_INVALID, "the URL must have a bucket's name after s3://, made of letters, "
                                 "digits, dots and hyphens");
    TRY(kvr_s3_format(&config->bucket, "%.*s", (int)length, bucket));

    const char *prefix = bucket + length + (bucket[length] == '/');
    length = strlen(prefix);
    while (length > 0 && prefix[length - 1] == '/')
        length--;
    if (length > KVK_MAX_REMOTE_PREFIX)
        return FAIL(KVK_LIMIT, "the URL's prefix is past the limit of %d bytes",
                    KVK_MAX_REMOTE_PREFIX);
    TRY(kvr_s3_format(&config->prefix, "%.*s%s", (int)length, prefix, length ? "/" : ""));
    TRY(check_prefix(config->prefix));
    return encode_prefix(config);
}

/* ---- The endpoint ------------------------------------------------------- */

/* Amazon's certificate covers one label, so a name with dots goes in the path. */
static kvk_status locate_at_amazon(kvr_config *config)
{
    const char *domain =
        strncmp(config->region, "cn-", 3) == 0 ? "amazonaws.com.cn" : "amazonaws.com";
    if (made_of(config->bucket, LOWER_CASE DIGITS "-"))
        return kvr_s3_format(&config->bucket_url, "https://%s.s3.%s.%s", config->bucket,
                             config->region, domain);
    return kvr_s3_format(&config->bucket_url, "https://s3.%s.%s/%s", config->region, domain,
                         config->bucket);
}

static kvk_status locate_at(const char *endpoint, kvr_config *config)
{
    if (strpbrk(endpoint, "@?#"))
        return FAIL(KVK_INVALID, "AWS_ENDPOINT_URL cannot have a user, a password or a query");
    CURLU *parsed = curl_url();
    if (!parsed)
        return FAIL_MEMORY();
    char *normal = NULL;
    bool web =
        strncasecmp(endpoint, "http://", 7) == 0 || strncasecmp(endpoint, "https://", 8) == 0;
    bool valid = web && curl_url_set(parsed, CURLUPART_URL, endpoint, 0) == CURLUE_OK &&
                 curl_url_get(parsed, CURLUPART_URL, &normal, CURLU_NO_DEFAULT_PORT) == CURLUE_OK;
    curl_url_cleanup(parsed);
    if (!valid)
        return FAIL(KVK_INVALID, "AWS_ENDPOINT_URL must be a URL such as https://host:9000");
    const char *slash = normal[strlen(normal) - 1] == '/' ? "" : "/";
    kvk_status status = kvr_s3_format(&config->bucket_url, "%s%s%s", normal, slash, config->bucket);
    curl_free(normal);
    return status;
}

static kvk_status read_endpoint(const kvk_remote_options *options, kvr_config *config)
{
    char *endpoint = NULL;
    kvk_status status =
        setting(options->endpoint, "AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL", &endpoint);
    if (status == KVK_OK)
        status = endpoint ? locate_at(endpoint, config) : locate_at_amazon(config);
    free(endpoint);
    return status;
}

kvk_status kvr_config_read(const char *url, const kvk_remote_options *options, kvr_config *config)
{
    *config = (kvr_config){0};
    TRY(read_url(url, config));
    TRY(read_limits(options, config));
    TRY(read_credentials(options, config));
    TRY(read_region(options, config));
    TRY(read_ca_bundle(options, config));
    TRY(read_endpoint(options, config));
    return kvr_s3_format(&config->place, "%s/%s", config->bucket_url, config->prefix);
}

/* ---- Secrets ------------------------------------------------------------ */

static void free_secret(char *secret)
{
    if (secret)
        OPENSSL_cleanse(secret, strlen(secret));
    free(secret);
}

void kvr_config_free(kvr_config *config)
{
    free(config->bucket);
    free(config->prefix);
    free(config->encoded_prefix);
    free(config->bucket_url);
    free(config->place);
    free(config->region);
    free(config->ca_bundle);
    free_secret(config->access_key_id);
    free_secret(config->secret_access_key);
    free_secret(config->session_token);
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

bool kvr_config_may_quote(const kvr_config *config, const char *text)
{
    for (const char *at = text; *at; at++)
        if (*at < ' ' || *at > '~')
            return false;
    return text[0] && !has_piece_of(text, config->access_key_id) &&
           !has_piece_of(text, config->secret_access_key) &&
           !has_piece_of(text, config->session_token);
}
