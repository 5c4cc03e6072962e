/* Where requests would go. Nothing here connects. */
#include "remote/s3/config.h"
#include "support/expect.h"
#include "support/suite.h"

#include <stdlib.h>

static kvk_remote_options options;
static kvr_config config;

static void set_up(void)
{
    clearenv();
    setenv("AWS_EC2_METADATA_DISABLED", "true", 1);
    setenv("AWS_CONFIG_FILE", "/dev/null", 1);
    setenv("AWS_SHARED_CREDENTIALS_FILE", "/dev/null", 1);
    options = kvk_remote_options_init();
    options.access_key_id = "KEY";
    options.secret_access_key = "a secret";
}

static void tear_down(void)
{
    kvr_config_free(&config);
}

static const struct {
    const char *url, *region, *endpoint, *place;
} places[] = {
    {"s3://caches", NULL, NULL, "https://caches.s3.us-east-1.amazonaws.com/"},
    {"S3://caches/a/b//", "eu-west-1", "", "https://caches.s3.eu-west-1.amazonaws.com/a/b/"},
    {"s3://my.caches/a", "eu-west-1", NULL, "https://s3.eu-west-1.amazonaws.com/my.caches/a/"},
    {"s3://Old_Name", NULL, NULL, "https://s3.us-east-1.amazonaws.com/Old_Name/"},
    {"s3://caches", "cn-north-1", NULL, "https://caches.s3.cn-north-1.amazonaws.com.cn/"},
    {"s3://caches/a", "auto", "https://s3.example:443/", "https://s3.example/caches/a/"},
    {"s3://caches/", NULL, "http://[::1]:9000/store", "http://[::1]:9000/store/caches/"},
};

START_TEST(bucket_is_in_the_host_only_at_amazon)
{
    options.region = places[_i].region;
    options.endpoint = places[_i].endpoint;
    assert_ok(kvr_config_read(places[_i].url, &options, &config));
    ck_assert_str_eq(config.place, places[_i].place);
}
END_TEST

START_TEST(keys_that_are_given_take_nothing_from_the_environment)
{
    setenv("AWS_SECRET_ACCESS_KEY", "another", 1);
    setenv("AWS_SESSION_TOKEN", "another", 1);
    assert_ok(kvr_config_read("s3://caches", &options, &config));
    ck_assert_str_eq(config.secret_access_key, "a secret");
    ck_assert_ptr_null(config.session_token);
    kvr_config_free(&config);
    options.secret_access_key = NULL;
    assert_fails(kvr_config_read("s3://caches", &options, &config), KVK_INVALID, "SECRET");
}
END_TEST

START_TEST(missing_credentials_are_an_error)
{
    options = kvk_remote_options_init();
    assert_fails(kvr_config_read("s3://caches", &options, &config), KVK_INVALID, "no credentials");
}
END_TEST

START_TEST(variables_rank_as_in_amazons_tools)
{
    setenv("AWS_ENDPOINT_URL", "https://any.example", 1);
    setenv("AWS_ENDPOINT_URL_S3", "https://s3.example", 1);
    setenv("AWS_REGION", "", 1);
    setenv("AWS_DEFAULT_REGION", "eu-north-1", 1);
    assert_ok(kvr_config_read("s3://caches", &options, &config));
    ck_assert_str_eq(config.place, "https://s3.example/caches/");
    ck_assert_str_eq(config.region, "eu-north-1");
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite = suite_create("config");
    TCase *tests = add_case(suite, "config");
    tcase_add_checked_fixture(tests, set_up, tear_down);
    tcase_add_loop_test(tests, bucket_is_in_the_host_only_at_amazon, 0, COUNT(places));
    tcase_add_test(tests, keys_that_are_given_take_nothing_from_the_environment);
    tcase_add_test(tests, missing_credentials_are_an_error);
    tcase_add_test(tests, variables_rank_as_in_amazons_tools);
    return suite;
}
