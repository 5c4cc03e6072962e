#include "remote/s3/verdict.h"

#include "base/arguments.h"

#include <stdio.h>

enum {
    LONG_WORD = 20
};

static bool says(const kvr_try *tried, const char *code)
{
    return strcmp(tried->code, code) == 0;
}

bool kvr_rejects_keys(const kvr_try *tried)
{
    return says(tried, "ExpiredToken") || says(tried, "InvalidToken") ||
           says(tried, "TokenRefreshRequired") || says(tried, "InvalidTokenId") ||
           says(tried, "InvalidAccessKeyId");
}

bool kvr_demands_checksum(const kvr_try *tried)
{
    return tried->status == 400 &&
           (says(tried, "MissingContentMD5") || strcasestr(tried->message, "Content-MD5"));
}

bool kvr_is_unsupported(const kvr_try *tried)
{
    return tried->status == 501 || says(tried, "NotImplemented");
}

static bool is_break(CURLcode result)
{
    switch (result) {
    case CURLE_COULDNT_RESOLVE_PROXY:
    case CURLE_COULDNT_RESOLVE_HOST:
    case CURLE_COULDNT_CONNECT:
    case CURLE_OPERATION_TIMEDOUT:
    case CURLE_SSL_CONNECT_ERROR:
    case CURLE_SEND_ERROR:
    case CURLE_RECV_ERROR:
    case CURLE_GOT_NOTHING:
    case CURLE_PARTIAL_FILE:
        return true;
    default:
        return false;
    }
}

static bool is_passing(const kvr_try *tried)
{
    static const char *const codes[] = {
        "ConditionalRequestConflict", "IncompleteBody", "InternalError",
        "OperationAborted",           "RequestTimeout", "SlowDown",
        "XAmzContentSHA256Mismatch"};
    for (size_t i = 0; i < sizeof codes / sizeof codes[0]; i++)
        if (says(tried, codes[i]))
            return true;
    return tried->status == 408 || tried->status == 429 ||
           (tried->status >= 500 && tried->status != 501);
}

static kvr_verdict of_not_found(const kvr_request *request, const kvr_try *tried)
{
    if (!request->key || says(tried, "NoSuchBucket"))
        return KVR_VERDICT_FAILED;
    if (request->method != KVR_PUT)
        return KVR_VERDICT_MISSING;
    return request->if_match ? KVR_VERDICT_REFUSED : KVR_VERDICT_FAILED;
}

kvr_verdict kvr_verdict_of(const kvr_request *request, const kvr_try *tried)
{
    if (tried->result != CURLE_OK)
        return is_break(tried->result) ? KVR_VERDICT_AGAIN : KVR_VERDICT_FAILED;
    if (is_passing(tried))
        return KVR_VERDICT_AGAIN;
    if (tried->status == 404)
        return of_not_found(request, tried);
    if (tried->status == 412 && (request->if_match || request->if_absent))
        return KVR_VERDICT_REFUSED;
    bool reads = request->method == KVR_GET || request->method == KVR_HEAD;
    bool succeeded = reads ? tried->status == 200 : tried->status / 100 == 2;
    /* Amazon can answer with 200 and an error. */
    return succeeded && !tried->code[0] ? KVR_VERDICT_DONE : KVR_VERDICT_FAILED;
}

static const char *way_out(const kvr_request *request, const kvr_try *tried)
{
    if (tried->result == CURLE_PEER_FAILED_VERIFICATION)
        return "; to trust another certificate authority, name its file in AWS_CA_BUNDLE";
    if (tried->result == CURLE_SSL_CACERT_BADFILE)
        return "; check AWS_CA_BUNDLE";
    if (tried->result != CURLE_OK)
        return tried->sends == 0 ? "; check AWS_ENDPOINT_URL and the network" : "";
    if (says(tried, "RequestTimeTooSkewed"))
        return "; set this machine's clock";
    if (says(tried, "ExpiredToken") || says(tried, "InvalidToken"))
        return "; renew AWS_SESSION_TOKEN and its keys";
    if (request->method == KVR_PUT && says(tried, "AccessDenied"))
        return "; check that the credentials may write to the bucket, and if its policy demands "
               "encryption, set KVKEEP_S3_ENCRYPTION";
    if (tried->status == 401 || tried->status == 403)
        return "; check the credentials, and that they may list, read and write the bucket";
    if (tried->status / 100 == 3)
        return "; redirects are not followed, so check AWS_ENDPOINT_URL and AWS_REGION";
    return "";
}

/* A refusal of credentials is where servers repeat them, in whatever encoding. So a long run of
 * the characters of base64, hex or a URL's escapes becomes dots. */
static void mask_long_words(const char *text, char *masked)
{
    static const char encoded[] =
        "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789+/=%";
    while (*text) {
        size_t run = strspn(text, encoded), kept = run == 0 ? 1 : run < LONG_WORD ? run : 3;
        memcpy(masked, run < LONG_WORD ? text : "...", kept);
        masked += kept;
        text += run == 0 ? 1 : run;
    }
    *masked = '\0';
}

static void describe_answer(const kvr_sender *sender, const kvr_try *tried, char *text, size_t room)
{
    const kvr_keys *keys = &sender->keys;
    char words[sizeof tried->message];
    if (tried->status == 401 || tried->status == 403)
        mask_long_words(tried->message, words);
    else
        memcpy(words, tried->message, sizeof words);
    bool code = kvr_keys_may_quote(keys, tried->code), message = kvr_keys_may_quote(keys, words);
    bool moved = tried->status < 500 && kvr_keys_may_quote(keys, tried->region) &&
                 strcmp(tried->region, sender->config->region) != 0;
    snprintf(text, room, "the server answered %ld%s%s%s%s%s%s%s", tried->status, code ? " " : "",
             code ? tried->code : "", message ? " (" : "", message ? words : "", message ? ")" : "",
             moved ? "; set AWS_REGION to " : "", moved ? tried->region : "");
}

kvk_status kvr_verdict_explain(const kvr_sender *sender, const kvr_request *request,
                               const kvr_try *tried, uint32_t tries)
{
    static const char *const verbs[] = {[KVR_GET] = "read",
                                        [KVR_HEAD] = "read",
                                        [KVR_PUT] = "write to",
                                        [KVR_DELETE] = "delete from"};
    const kvr_config *config = sender->config;
    if (tried->too_long)
        return FAIL(request->key ? KVK_DAMAGED : KVK_IO,
                    "%s%s is longer than the %zu bytes expected", config->place,
                    request->key ? request->key : "'s listing", request->room);
    if (tried->result == CURLE_OK && tried->status == 404)
        return FAIL(KVK_NOT_FOUND, "there is no bucket \"%s\" at %s; create it first",
                    config->bucket, config->bucket_url);
    char cause[640];
    if (tried->result == CURLE_OK)
        describe_answer(sender, tried, cause, sizeof cause);
    else
        snprintf(cause, sizeof cause, "%s",
                 kvr_keys_may_quote(&sender->keys, tried->trouble)
                     ? tried->trouble
                     : curl_easy_strerror(tried->result));
    char effort[32] = "";
    if (tries > 1)
        snprintf(effort, sizeof effort, " in %" PRIu32 " tries", tries);
    return FAIL(KVK_IO, "cannot %s %s%s: %s%s", request->key ? verbs[request->method] : "list",
                config->place, effort, cause, way_out(request, tried));
}
