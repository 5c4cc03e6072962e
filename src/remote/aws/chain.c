/* The first source that is set up decides. If it fails, no other identity takes its place. */
#include "base/arguments.h"
#include "remote/aws/sources.h"

enum {
    MAX_ROLES = 8 /* that lead to one another */
};

static kvk_status of_environment(const kvr_settings *settings, kvr_keys *keys)
{
    return kvr_keys_make(kvr_variable(settings, "AWS_ACCESS_KEY_ID"),
                         kvr_variable(settings, "AWS_SECRET_ACCESS_KEY"),
                         kvr_variable(settings, "AWS_SESSION_TOKEN"), keys);
}

static kvk_status of_stated(const json_t *profile, const char *name, kvr_keys *keys)
{
    profile = kvr_filed_keys(profile) ? kvr_filed_keys(profile) : profile;
    const char *secret = kvr_value(profile, "aws_secret_access_key");
    if (!secret)
        return FAIL(KVK_INVALID, "the profile \"%s\" lacks aws_secret_access_key; add it", name);
    return kvr_keys_make(kvr_value(profile, "aws_access_key_id"), secret,
                         kvr_value(profile, "aws_session_token"), keys);
}

static kvk_status of_named_source(const kvr_search *search, const char *source, kvr_keys *keys)
{
    if (strcmp(source, "Environment") == 0)
        return of_environment(&search->settings, keys);
    if (strcmp(source, "EcsContainer") == 0)
        return kvr_keys_of_container(search, keys);
    if (strcmp(source, "Ec2InstanceMetadata") == 0)
        return search->first ? KVK_OK : kvr_keys_of_instance(search, keys);
    return FAIL(KVK_INVALID,
                "credential_source must be Environment, EcsContainer or Ec2InstanceMetadata");
}

static kvr_role role_of(const json_t *profile)
{
    return (kvr_role){.arn = kvr_value(profile, "role_arn"),
                      .session_name = kvr_value(profile, "role_session_name"),
                      .external_id = kvr_value(profile, "external_id"),
                      .seconds = kvr_value(profile, "duration_seconds")};
}

/* Only AWS's own tool can sign a person in, and renew what that left in its cache. */
static bool needs_person(const json_t *profile)
{
    return kvr_value(profile, "sso_account_id") || kvr_value(profile, "login_session") ||
           (kvr_value(profile, "role_arn") && kvr_value(profile, "mfa_serial"));
}

static bool assumes_role(const json_t *profile)
{
    return kvr_value(profile, "role_arn") && !kvr_value(profile, "web_identity_token_file") &&
           !kvr_value(profile, "mfa_serial");
}

static kvk_status of_web_identity(const kvr_search *search, kvr_role role, kvr_keys *keys)
{
    if (!role.arn)
        return FAIL(KVK_INVALID, "a web identity needs a role: set AWS_ROLE_ARN or role_arn");
    return kvr_keys_of_role(search, &role, keys);
}

/* For a profile that assumes no role by other keys. KVK_NOT_FOUND if it has no credentials. */
static kvk_status of_plain_profile(const kvr_search *search, const char *name, kvr_keys *keys)
{
    const json_t *profile = kvr_profile(&search->settings, name);
    kvr_role role = role_of(profile);
    if ((role.token_file = kvr_value(profile, "web_identity_token_file")))
        return of_web_identity(search, role, keys);
    if (needs_person(profile))
        return kvr_keys_of_process(search,
                                   (const char *[]){"aws", "configure", "export-credentials",
                                                    "--format", "process", "--profile", name, NULL},
                                   "`aws configure export-credentials`", keys);
    const char *command = kvr_value(profile, "credential_process");
    if (command && !kvr_filed_keys(profile))
        return kvr_keys_of_process(search, (const char *[]){"/bin/sh", "-c", command, NULL},
                                   "the profile's credential_process", keys);
    if (kvr_value(profile, "aws_access_key_id"))
        return of_stated(profile, name, keys);
    return FAIL(KVK_NOT_FOUND, "the profile \"%s\" has no credentials; add some", name);
}

/* NOLINTNEXTLINE(misc-no-recursion): at most MAX_ROLES deep */
static kvk_status of_role(const kvr_search *search, const char *name, int depth, kvr_keys *keys)
{
    const json_t *profile = kvr_profile(&search->settings, name);
    const char *parent = kvr_value(profile, "source_profile");
    const char *source = kvr_value(profile, "credential_source");
    if (!parent == !source || depth == MAX_ROLES)
        return FAIL(KVK_INVALID,
                    "the role of the profile \"%s\" needs either a credential_source, or a "
                    "source_profile that leads to keys",
                    name);
    const json_t *above = parent ? kvr_profile(&search->settings, parent) : NULL;
    kvr_keys signer = {0};
    kvk_status status = KVK_OK;
    if (source)
        status = of_named_source(search, source, &signer);
    else if (kvr_value(above, "aws_access_key_id"))
        status = of_stated(above, parent, &signer);
    else if (assumes_role(above))
        status = of_role(search, parent, depth + 1, &signer);
    else
        status = of_plain_profile(search, parent, &signer);
    kvr_role role = role_of(profile);
    role.signer = &signer;
    if (status == KVK_OK)
        status = kvr_keys_of_role(search, &role, keys);
    kvr_keys_free(&signer);
    return status == KVK_NOT_FOUND ? KVK_INVALID : status;
}

static kvk_status of_machine(kvr_search *search, kvr_keys *keys)
{
    if (kvr_variable(&search->settings, "AWS_CONTAINER_CREDENTIALS_RELATIVE_URI") ||
        kvr_variable(&search->settings, "AWS_CONTAINER_CREDENTIALS_FULL_URI"))
        return kvr_keys_of_container(search, keys);
    kvk_status status = kvr_keys_of_instance(search, keys);
    if (search->first && (status == KVK_IO || status == KVK_INVALID))
        return FAIL(KVK_INVALID,
                    "there are no credentials: set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or "
                    "AWS_PROFILE; %s",
                    kvk_error());
    return status;
}

kvk_status kvr_keys_find(kvr_search *search, kvr_keys *keys)
{
    const kvr_settings *settings = &search->settings;
    if (kvr_variable(settings, "AWS_ACCESS_KEY_ID") ||
        kvr_variable(settings, "AWS_SECRET_ACCESS_KEY"))
        return of_environment(settings, keys);
    if (search->by_machine)
        return of_machine(search, keys);
    TRY(kvr_profile_check(settings));
    if (assumes_role(kvr_profile(settings, settings->profile)))
        return of_role(search, settings->profile, 0, keys);
    kvr_role role = {
        .arn = kvr_setting(settings, "AWS_ROLE_ARN", "role_arn"),
        .session_name = kvr_setting(settings, "AWS_ROLE_SESSION_NAME", "role_session_name"),
        .token_file =
            kvr_setting(settings, "AWS_WEB_IDENTITY_TOKEN_FILE", "web_identity_token_file")};
    if (role.token_file)
        return of_web_identity(search, role, keys);
    kvk_status status = of_plain_profile(search, settings->profile, keys);
    if (status != KVK_NOT_FOUND || !search->first)
        return status;
    search->by_machine = true;
    return of_machine(search, keys);
}
