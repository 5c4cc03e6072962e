#include "remote/s3/config.h"

#include "base/arguments.h"

#include <curl/curl.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <strings.h>
#include <unistd.h>

#define LOWER_CASE "abcdefghijklmnopqrstuvwxyz"
#define UPPER_CASE "ABCDEFGHIJKLMNOPQRSTUVWXYZ"
#define DIGITS "0123456789"

enum {
    MAX_BUCKET = 255,
    MAX_REGION = 63
};

static bool made_of(const char *text, const char *allowed)
{
    return text[strspn(text, allowed)] == '\0';
}

/* ---- Settings ----------------------------------------------------------- */

static kvk_status read_region(const kvk_remote_options *options, const kvr_settings *settings,
                              kvr_config *config)
{
    const char *region = options->region ? options->region : kvr_variable(settings, "AWS_REGION");
    TRY(kvr_take(region ? region : kvr_setting(settings, "AWS_DEFAULT_REGION", "region"),
                 "AWS_REGION", &config->region));
    if (!config->region)
        return kvr_s3_format(&config->region, "us-east-1");
    if (strlen(config->region) > MAX_REGION ||
        !made_of(config->region, LOWER_CASE UPPER_CASE DIGITS "-_"))
        return FAIL(KVK_INVALID, "AWS_REGION must be a name such as eu-west-1");
    return KVK_OK;
}

static kvk_status read_ca_bundle(const kvk_remote_options *options, const kvr_settings *settings,
                                 kvr_config *config)
{
    const char *file = options->ca_bundle;
    TRY(kvr_take(file ? file : kvr_setting(settings, "AWS_CA_BUNDLE", "ca_bundle"), "AWS_CA_BUNDLE",
                 &config->ca_bundle));
    if (config->ca_bundle && access(config->ca_bundle, R_OK) != 0)
        return FAIL(KVK_INVALID, "cannot read %s, which AWS_CA_BUNDLE names: %s", config->ca_bundle,
                    strerror(errno));
    return KVK_OK;
}

static kvk_status read_writing(const kvr_settings *settings, kvr_config *config)
{
    config->single_writer = kvr_is_true(kvr_variable(settings, "KVKEEP_S3_SINGLE_WRITER"));
    const char *kind = kvr_variable(settings, "KVKEEP_S3_ENCRYPTION");
    const char *key = kvr_variable(settings, "KVKEEP_S3_KMS_KEY");
    if ((kind && strchr(kind, ' ')) || (key && strchr(key, ' ')))
        return FAIL(KVK_INVALID, "KVKEEP_S3_ENCRYPTION and KVKEEP_S3_KMS_KEY cannot have a space");
    TRY(kvr_take(key, "KVKEEP_S3_KMS_KEY", &config->kms_key));
    return kvr_take(key && !kind ? "aws:kms" : kind, "KVKEEP_S3_ENCRYPTION", &config->encryption);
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
    bool valid = unicode && !kvr_has_control(prefix);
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

/* A directory bucket is named NAME--ZONE--x-s3, and is served in that zone. */
static const char *zone_of(const char *bucket, int *length)
{
    static const char suffix[] = "--x-s3";
    size_t size = strlen(bucket);
    if (size < sizeof suffix || strcmp(bucket + size - strlen(suffix), suffix) != 0)
        return NULL;
    const char *end = bucket + size - strlen(suffix), *zone = end;
    while (zone > bucket + 2 && strncmp(zone - 2, "--", 2) != 0)
        zone--;
    *length = (int)(end - zone);
    return zone > bucket + 2 ? zone : NULL;
}

/* Amazon's certificate covers one label, so a name with dots goes in the path. */
static kvk_status locate_at_amazon(const char *style, kvr_config *config)
{
    const char *domain = kvr_domain_of(config->region);
    int length = 0;
    const char *zone = zone_of(config->bucket, &length);
    if (zone)
        return kvr_s3_format(&config->bucket_url, "https://%s.s3express-%.*s.%s.%s", config->bucket,
                             length, zone, config->region, domain);
    if (made_of(config->bucket, LOWER_CASE DIGITS "-") && strcmp(style, "path") != 0)
        return kvr_s3_format(&config->bucket_url, "https://%s.s3.%s.%s", config->bucket,
                             config->region, domain);
    return kvr_s3_format(&config->bucket_url, "https://s3.%s.%s/%s", config->region, domain,
                         config->bucket);
}

static kvk_status locate_at(const char *endpoint, const char *style, kvr_config *config)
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
    size_t length = strlen(normal);
    normal[length - (normal[length - 1] == '/')] = '\0';
    const char *host = strstr(normal, "://") + 3;
    bool address = host[0] == '[' || strspn(host, DIGITS ".") == strcspn(host, ":/");
    kvk_status status = strcmp(style, "virtual") == 0 && !address
                            ? kvr_s3_format(&config->bucket_url, "%.*s%s.%s", (int)(host - normal),
                                            normal, config->bucket, host)
                            : kvr_s3_format(&config->bucket_url, "%s/%s", normal, config->bucket);
    curl_free(normal);
    return status;
}

static kvk_status read_endpoint(const kvk_remote_options *options, const kvr_settings *settings,
                                kvr_config *config)
{
    const char *style = kvr_setting(settings, "KVKEEP_S3_ADDRESSING", "s3.addressing_style");
    if (style && strcmp(style, "virtual") != 0 && strcmp(style, "path") != 0 &&
        strcmp(style, "auto") != 0)
        return FAIL(KVK_INVALID,
                    "KVKEEP_S3_ADDRESSING or addressing_style must be virtual, path or auto");
    bool express = zone_of(config->bucket, &(int){0}) != NULL;
    config->service = express ? "s3express" : "s3";
    if (!style || strcmp(style, "auto") == 0)
        style = express ? "virtual" : "auto";
    const char *given = options->endpoint;
    given = given ? given : kvr_endpoint(settings, "s3", "AWS_ENDPOINT_URL_S3");
    /* A misspelt profile must not send what was meant for its server to Amazon. */
    if (!given)
        TRY(kvr_profile_check(settings));
    char *endpoint = NULL;
    kvk_status status = kvr_take(given, "AWS_ENDPOINT_URL", &endpoint);
    if (status == KVK_OK)
        status = endpoint ? locate_at(endpoint, style, config) : locate_at_amazon(style, config);
    free(endpoint);
    return status;
}

kvk_status kvr_config_read(const char *url, const kvk_remote_options *options,
                           const kvr_settings *settings, kvr_config *config)
{
    *config = (kvr_config){0};
    TRY(read_url(url, config));
    TRY(read_limits(options, config));
    TRY(read_region(options, settings, config));
    TRY(read_ca_bundle(options, settings, config));
    TRY(read_writing(settings, config));
    TRY(read_endpoint(options, settings, config));
    return kvr_s3_format(&config->place, "%s/%s", config->bucket_url, config->prefix);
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
    free(config->encryption);
    free(config->kms_key);
}
