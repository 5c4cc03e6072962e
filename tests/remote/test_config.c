/* Where requests would go. Nothing here connects. */
#include "remote/aws/credentials.h"
#include "remote/aws/sources.h"
#include "support/expect.h"
#include "support/suite.h"

#include <stdlib.h>

static kvk_remote_options options;
static kvr_config config;
static kvr_search search;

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
    kvr_settings_free(&search.settings);
}

static kvk_status read_config(const char *url)
{
    assert_ok(kvr_settings_read(&search.settings));
    return kvr_config_read(url, &options, &search.settings, &config);
}

static const struct {
    const char *url, *region, *endpoint, *place;
} places[] = {
    {"s3://caches", NULL, NULL, "https://caches.s3.us-east-1.amazonaws.com/"},
    {"S3://caches/a/b//", "eu-west-1", "", "https://caches.s3.eu-west-1.amazonaws.com/a/b/"},
    {"s3://my.caches/a", "eu-west-1", NULL, "https://s3.eu-west-1.amazonaws.com/my.caches/a/"},
    {"s3://Old_Name", NULL, NULL, "https://s3.us-east-1.amazonaws.com/Old_Name/"},
    {"s3://caches", "cn-north-1", NULL, "https://caches.s3.cn-north-1.amazonaws.com.cn/"},
    {"s3://caches", "eusc-de-east-1", NULL, "https://caches.s3.eusc-de-east-1.amazonaws.eu/"},
    {"s3://a--b--usw2-az1--x-s3", "us-west-2", NULL,
     "https://a--b--usw2-az1--x-s3.s3express-usw2-az1.us-west-2.amazonaws.com/"},
    {"s3://caches/a", "auto", "https://s3.example:443/", "https://s3.example/caches/a/"},
    {"s3://caches/", NULL, "http://[::1]:9000/store", "http://[::1]:9000/store/caches/"},
};

START_TEST(bucket_is_in_the_host_only_at_amazon)
{
    options.region = places[_i].region;
    options.endpoint = places[_i].endpoint;
    assert_ok(read_config(places[_i].url));
    ck_assert_str_eq(config.place, places[_i].place);
}
END_TEST

START_TEST(keys_that_are_given_take_nothing_from_the_environment)
{
    setenv("AWS_SECRET_ACCESS_KEY", "another", 1);
    setenv("AWS_SESSION_TOKEN", "another", 1);
    assert_ok(read_config("s3://caches"));
    kvr_credentials *credentials = NULL;
    kvr_keys keys = {0};
    assert_ok(kvr_credentials_open(&options, &search.settings, &config, &credentials));
    assert_ok(kvr_credentials_get(credentials, NULL, false, &keys));
    ck_assert_str_eq(keys.secret, "a secret");
    ck_assert_ptr_null(keys.token);
    kvr_keys_free(&keys);
    kvr_credentials_close(credentials);
    options.secret_access_key = NULL;
    kvr_s3 *s3 = NULL;
    assert_fails(kvr_s3_open("s3://caches", &options, &s3), KVK_INVALID, "SECRET");
}
END_TEST

/* These only compute the URLs. */
START_TEST(instance_is_asked_only_where_and_if_the_settings_say)
{
    char *url = NULL;
    assert_ok(kvr_settings_read(&search.settings));
    assert_fails(kvr_instance_url(&search.settings, &url), KVK_INVALID, "METADATA_DISABLED");
    json_object_del(search.settings.variables, "AWS_EC2_METADATA_DISABLED");
    json_object_set_new(search.settings.variables, "AWS_EC2_METADATA_SERVICE_ENDPOINT",
                        json_string("http://127.0.0.1:1338/"));
    assert_ok(kvr_instance_url(&search.settings, &url));
    ck_assert_str_eq(url, "http://127.0.0.1:1338");
    free(url);
}
END_TEST

static const struct {
    const char *url;
    kvk_status status;
} containers[] = {
    {"http://127.0.0.2:81/keys", KVK_OK},       {"http://localhost/keys", KVK_OK},
    {"https://agent.example/keys", KVK_OK},     {"http://agent.example/keys", KVK_INVALID},
    {"http://127.0.0.1.example/", KVK_INVALID}, {"ftp://127.0.0.1/", KVK_INVALID},
};

START_TEST(containers_keys_cross_no_network_in_the_clear)
{
    char *url = NULL;
    setenv("AWS_CONTAINER_CREDENTIALS_FULL_URI", containers[_i].url, 1);
    assert_ok(kvr_settings_read(&search.settings));
    ck_assert_int_eq(kvr_container_url(&search.settings, &url), containers[_i].status);
    free(url);
}
END_TEST

START_TEST(sts_is_the_regions_own)
{
    char *url = NULL;
    search.region = "cn-north-1";
    assert_ok(kvr_settings_read(&search.settings));
    assert_ok(kvr_sts_url(&search, &url));
    ck_assert_str_eq(url, "https://sts.cn-north-1.amazonaws.com.cn/");
    free(url);
}
END_TEST

START_TEST(dates_may_have_an_offset)
{
    ck_assert_int_eq(kvr_parse_date("1970-01-01T02:00:01.25+01:30"), 1801250);
    ck_assert_int_eq(kvr_parse_date("1970-01-01T00:00:00-0100"), 3600000);
    ck_assert_int_eq(kvr_parse_date("1970-01-01T00:00:00+"), KVK_UNSET);
}
END_TEST

START_TEST(variables_rank_as_in_amazons_tools)
{
    setenv("AWS_ENDPOINT_URL", "https://any.example", 1);
    setenv("AWS_ENDPOINT_URL_S3", "https://s3.example", 1);
    setenv("AWS_REGION", "", 1);
    setenv("AWS_DEFAULT_REGION", "eu-north-1", 1);
    assert_ok(read_config("s3://caches"));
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
    tcase_add_test(tests, instance_is_asked_only_where_and_if_the_settings_say);
    tcase_add_loop_test(tests, containers_keys_cross_no_network_in_the_clear, 0, COUNT(containers));
    tcase_add_test(tests, sts_is_the_regions_own);
    tcase_add_test(tests, dates_may_have_an_offset);
    tcase_add_test(tests, variables_rank_as_in_amazons_tools);
    return suite;
}
