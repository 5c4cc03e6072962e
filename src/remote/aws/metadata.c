/* The roles of containers (ECS, EKS Pod Identity) and of EC2 instances. */
#include "base/arguments.h"
#include "remote/aws/sources.h"

#include <arpa/inet.h>
#include <stdlib.h>
#include <strings.h>

#define CONTAINER "the container's credential service"
#define INSTANCE "the instance's metadata service"
#define ROLES "/latest/meta-data/iam/security-credentials/"

enum {
    CONTAINER_TIMEOUT_MS = 2000,
    CONTAINER_TRIES = 3,
    MAX_NUMBER = 100
};

static kvk_status keys_of_answer(const kvr_answer *answer, const char *who, kvr_keys *keys)
{
    json_t *fields = json_loadb(answer->text, answer->size, 0, NULL);
    kvk_status status = kvr_keys_of_json(fields, who, keys);
    json_decref(fields);
    return status;
}

/* ---- Containers --------------------------------------------------------- */

static bool is_near(const char *host)
{
    static const char *const hosts[] = {"localhost", "[::1]", "169.254.170.2", "169.254.170.23",
                                        "[fd00:ec2::23]"};
    for (size_t i = 0; i < sizeof hosts / sizeof *hosts; i++)
        if (strcasecmp(host, hosts[i]) == 0)
            return true;
    uint8_t address[4];
    return inet_pton(AF_INET, host, address) == 1 && address[0] == 127;
}

/* The token and the keys must not cross a network in the clear. */
static bool is_private(const char *url)
{
    if (strncasecmp(url, "https://", 8) == 0)
        return true;
    CURLU *parsed = curl_url();
    char *host = NULL;
    bool near = parsed && strncasecmp(url, "http://", 7) == 0 &&
                curl_url_set(parsed, CURLUPART_URL, url, 0) == CURLUE_OK &&
                curl_url_get(parsed, CURLUPART_HOST, &host, 0) == CURLUE_OK && is_near(host);
    curl_free(host);
    curl_url_cleanup(parsed);
    return near;
}

kvk_status kvr_container_url(const kvr_settings *settings, char **url)
{
    const char *path = kvr_variable(settings, "AWS_CONTAINER_CREDENTIALS_RELATIVE_URI");
    const char *full = kvr_variable(settings, "AWS_CONTAINER_CREDENTIALS_FULL_URI");
    if (path && path[0] != '/')
        return FAIL(KVK_INVALID, "AWS_CONTAINER_CREDENTIALS_RELATIVE_URI must begin with a slash");
    if (path)
        return kvr_s3_format(url, "http://169.254.170.2%s", path);
    if (!full || !is_private(full))
        return FAIL(KVK_INVALID, "AWS_CONTAINER_CREDENTIALS_FULL_URI must be an https URL, or an "
                                 "http URL of this machine or of ECS's or EKS's agent");
    return kvr_s3_format(url, "%s", full);
}

static kvk_status authorize(const kvr_settings *settings, struct curl_slist **headers)
{
    static const char variable[] = "AWS_CONTAINER_AUTHORIZATION_TOKEN";
    const char *file = kvr_variable(settings, "AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE");
    char *token = NULL;
    kvk_status status = file ? kvr_token_read(file, &token)
                             : kvr_take(kvr_variable(settings, variable), variable, &token);
    if (status == KVK_OK && token)
        status = kvr_header_add(headers, "authorization", token);
    free(token);
    return status;
}

static kvk_status ask_container(const kvr_search *search, const char *url, kvr_keys *keys)
{
    kvr_question question = {.who = CONTAINER,
                             .method = "GET",
                             .url = url,
                             .direct = true,
                             .timeout_ms = CONTAINER_TIMEOUT_MS,
                             .tries = CONTAINER_TRIES};
    kvr_answer answer;
    kvk_status status = authorize(&search->settings, &question.headers);
    if (status == KVK_OK && (status = kvr_ask(search, &question, &answer)) == KVK_IO)
        status = FAIL(status, "%s; check the container's role", kvk_error());
    if (status == KVK_OK)
        status = keys_of_answer(&answer, CONTAINER, keys);
    kvr_answer_wipe(&answer);
    curl_slist_free_all(question.headers);
    return status;
}

kvk_status kvr_keys_of_container(const kvr_search *search, kvr_keys *keys)
{
    char *url = NULL;
    kvk_status status = kvr_container_url(&search->settings, &url);
    if (status == KVK_OK && !search->first)
        status = ask_container(search, url, keys);
    free(url);
    return status;
}

/* ---- Instances ---------------------------------------------------------- */

typedef struct inquiry {
    const kvr_search *search;
    char *base;
    char *token, *role_path;
    kvr_answer answer;
} inquiry;

kvk_status kvr_instance_url(const kvr_settings *settings, char **url)
{
    if (kvr_is_true(kvr_variable(settings, "AWS_EC2_METADATA_DISABLED")))
        return FAIL(KVK_INVALID, "AWS_EC2_METADATA_DISABLED rules out an instance's role");
    const char *base =
        kvr_setting(settings, "AWS_EC2_METADATA_SERVICE_ENDPOINT", "ec2_metadata_service_endpoint");
    const char *mode = kvr_setting(settings, "AWS_EC2_METADATA_SERVICE_ENDPOINT_MODE",
                                   "ec2_metadata_service_endpoint_mode");
    if (!base)
        base = mode && strcasecmp(mode, "ipv6") == 0 ? "http://[fd00:ec2::254]"
                                                     : "http://169.254.169.254";
    size_t length = strlen(base);
    return kvr_s3_format(url, "%.*s", (int)(length - (base[length - 1] == '/')), base);
}

static double number_or_one(const kvr_settings *settings, const char *variable, const char *key)
{
    const char *text = kvr_setting(settings, variable, key);
    double number = text ? strtod(text, NULL) : 0;
    return number >= 0.001 && number <= MAX_NUMBER ? number : 1;
}

static kvk_status ask_instance(inquiry *state, const char *method, const char *path)
{
    const kvr_settings *settings = &state->search->settings;
    bool puts = strcmp(method, "PUT") == 0;
    double seconds =
        number_or_one(settings, "AWS_METADATA_SERVICE_TIMEOUT", "metadata_service_timeout");
    kvr_question question = {.who = INSTANCE,
                             .method = method,
                             .body = puts ? "" : NULL,
                             .direct = true,
                             .timeout_ms = (int64_t)(1000 * seconds),
                             .tries =
                                 (int)number_or_one(settings, "AWS_METADATA_SERVICE_NUM_ATTEMPTS",
                                                    "metadata_service_num_attempts")};
    char *url = NULL;
    TRY(kvr_s3_format(&url, "%s%s", state->base, path));
    question.url = url;
    kvk_status status = KVK_OK;
    if (puts)
        status = kvr_header_add(&question.headers, "x-aws-ec2-metadata-token-ttl-seconds", "300");
    else if (state->token)
        status = kvr_header_add(&question.headers, "x-aws-ec2-metadata-token", state->token);
    if (status == KVK_OK)
        status = kvr_ask(state->search, &question, &state->answer);
    curl_slist_free_all(question.headers);
    free(url);
    return status;
}

/* An older service has no tokens, and a hop limit keeps one from reaching a container. */
static kvk_status get_token(inquiry *state)
{
    kvk_status status = ask_instance(state, "PUT", "/latest/api/token");
    if (status == KVK_OK)
        return kvr_take(state->answer.text, "the metadata service's token", &state->token);
    long code = state->answer.status;
    bool without =
        state->answer.reached && (code == 0 || (code >= 403 && code <= 405)) &&
        !kvr_is_true(kvr_setting(&state->search->settings, "AWS_EC2_METADATA_V1_DISABLED",
                                 "ec2_metadata_v1_disabled"));
    return without ? KVK_OK : status;
}

static kvk_status inquire(inquiry *state, kvr_keys *keys)
{
    TRY(kvr_instance_url(&state->search->settings, &state->base));
    TRY(get_token(state));
    kvk_status status = ask_instance(state, "GET", ROLES);
    if (status != KVK_OK)
        return state->answer.status == 404 ? FAIL(status, "this instance has no role") : status;
    const char *role = state->answer.text;
    TRY(kvr_s3_format(&state->role_path, ROLES "%.*s", (int)strcspn(role, "\r\n"), role));
    TRY(ask_instance(state, "GET", state->role_path));
    return keys_of_answer(&state->answer, INSTANCE, keys);
}

kvk_status kvr_keys_of_instance(const kvr_search *search, kvr_keys *keys)
{
    inquiry state = {.search = search};
    kvk_status status = inquire(&state, keys);
    kvr_answer_wipe(&state.answer);
    free(state.base);
    free(state.token);
    free(state.role_path);
    return status;
}
