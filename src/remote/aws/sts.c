/* Assuming a role, with other keys or with a web identity's token. */
#include "base/arguments.h"
#include "remote/aws/sources.h"
#include "remote/s3/xml.h"

#include <openssl/sha.h>
#include <stdlib.h>
#include <strings.h>

enum {
    TRIES = 3
};

typedef struct assumption {
    char *url, *token, *form;
    struct curl_slist *headers;
    json_t *fields; /* of the answer, by their last names */
    kvr_answer answer;
} assumption;

kvk_status kvr_sts_url(const kvr_search *search, char **url)
{
    const char *given = kvr_endpoint(&search->settings, "sts", "AWS_ENDPOINT_URL_STS");
    if (!given)
        return kvr_s3_format(url, "https://sts.%s.%s/", search->region,
                             kvr_domain_of(search->region));
    if (strncasecmp(given, "http://", 7) != 0 && strncasecmp(given, "https://", 8) != 0)
        return FAIL(KVK_INVALID, "AWS_ENDPOINT_URL_STS must be a URL such as https://host:9000");
    return kvr_s3_format(url, "%s%s", given, strchr(strstr(given, "://") + 3, '/') ? "" : "/");
}

static kvk_status add_field(char **form, const char *name, const char *value)
{
    if (!value)
        return KVK_OK;
    char *shorter = *form, *escaped = curl_easy_escape(NULL, value, 0);
    if (!escaped)
        return FAIL_MEMORY();
    kvk_status status = kvr_s3_format(form, "%s&%s=%s", shorter, name, escaped);
    curl_free(escaped);
    free(shorter);
    return status;
}

static kvk_status prepare(const kvr_search *search, const kvr_role *role, assumption *state)
{
    if (role->token_file)
        TRY(kvr_token_read(role->token_file, &state->token));
    TRY(kvr_s3_format(&state->form, "Action=AssumeRole%s&Version=2011-06-15",
                      state->token ? "WithWebIdentity" : ""));
    TRY(add_field(&state->form, "RoleArn", role->arn));
    TRY(add_field(&state->form, "RoleSessionName",
                  role->session_name ? role->session_name : "kvkeep"));
    TRY(add_field(&state->form, "ExternalId", role->external_id));
    TRY(add_field(&state->form, "DurationSeconds", role->seconds));
    TRY(add_field(&state->form, "WebIdentityToken", state->token));
    TRY(kvr_header_add(&state->headers, "content-type", "application/x-www-form-urlencoded"));
    if (!role->signer)
        return KVK_OK;
    uint8_t digest[SHA256_DIGEST_LENGTH];
    if (!SHA256((const uint8_t *)state->form, strlen(state->form), digest))
        return FAIL_MEMORY();
    kvr_signing signing = {role->signer, search->region, "sts", "POST", state->url, digest};
    return kvr_sign(&signing, &state->headers);
}

static bool on_element(void *fields, const char *path, const char *text)
{
    return json_object_set_new(fields, strrchr(path, '/') + 1, json_string(text)) == 0;
}

static kvk_status assume(const kvr_search *search, const kvr_role *role, assumption *state,
                         kvr_keys *keys)
{
    TRY(kvr_sts_url(search, &state->url));
    if (search->first)
        return KVK_OK;
    TRY(prepare(search, role, state));
    kvr_question question = {.who = "STS",
                             .method = "POST",
                             .url = state->url,
                             .body = state->form,
                             .headers = state->headers,
                             .timeout_ms = search->timeout_ms,
                             .tries = TRIES};
    kvk_status status = kvr_ask(search, &question, &state->answer);
    kvr_xml_read(state->answer.text, state->answer.size, on_element, state->fields);
    if (status == KVK_OK)
        return kvr_keys_of_json(state->fields, "STS", keys);
    const char *code = kvr_value(state->fields, "Code");
    kvr_keys sent = role->signer ? *role->signer : (kvr_keys){.token = state->token};
    bool quoted = code && kvr_keys_may_quote(&sent, code);
    return FAIL(status, "cannot assume the role %s: %s%s%.64s; %s", role->arn, kvk_error(),
                quoted ? " " : "", quoted ? code : "",
                state->answer.status ? "check that the role trusts this identity"
                                     : "check AWS_REGION and the network");
}

kvk_status kvr_keys_of_role(const kvr_search *search, const kvr_role *role, kvr_keys *keys)
{
    assumption state = {.fields = json_object()};
    kvk_status status = state.fields ? assume(search, role, &state, keys) : FAIL_MEMORY();
    kvr_answer_wipe(&state.answer);
    json_decref(state.fields);
    curl_slist_free_all(state.headers);
    free(state.url);
    free(state.token);
    free(state.form);
    return status;
}
