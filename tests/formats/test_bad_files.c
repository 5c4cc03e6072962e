#include "transfer.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#define TENSOR(name, dtype, shape, begin, end)                                                     \
    "'" name "':{'dtype':'" dtype "','shape':[" shape "],'data_offsets':[" #begin "," #end "]}"
#define KEYS TENSOR("layers.0.keys", "U8", "1,2,4", 0, 8)
#define KEYS_AS(dtype, shape) "{" TENSOR("layers.0.keys", dtype, shape, 0, 8) "}", 8
#define BESIDE_KEYS(name, dtype, shape) "{" KEYS "," TENSOR(name, dtype, shape, 8, 16) "}", 16

#define ENTRIES(entries) "{'__metadata__':{" entries "}," KEYS
#define POSITIONS "'kvkeep.version':'1','kvkeep.position':'2','kvkeep.kept':'[[0,2]]',"
#define LAYER(rest) "'kvkeep.layers.0':'{`tensors`:[[`keys`,`u8`]]," rest "}'"
#define PLAIN_LAYER LAYER("`states`:[]")
#define STATE_LAYER LAYER("`states`:[[`conv`,`f32`,[2]]]") ",'kvkeep.state_position':'1'"
#define DESCRIBED(entries) ENTRIES(POSITIONS entries) "}", 8
#define ALSO(entries) DESCRIBED(PLAIN_LAYER "," entries)
#define KEPT(position, kept)                                                                       \
    ENTRIES("'kvkeep.version':'1','kvkeep.position':'" position "','kvkeep.kept':'" kept           \
            "'," PLAIN_LAYER)                                                                      \
    "}", 8
#define WITH(layer, tensors, bytes) ENTRIES(POSITIONS layer) "," tensors "}", bytes
#define CHECKPOINT ",'kvkeep.checkpoints.1':'label'"
#define SLIDING_LAYER LAYER("`states`:[],`window`:4,`sinks`:0")
#define EARLIER_KEYS(dtype, shape, end) TENSOR("checkpoints.1.layers.0.keys", dtype, shape, 8, end)

typedef struct sample {
    const char *header;
    size_t data_bytes;
    const char *cause;
} sample;

static const sample good[] = {
    {KEYS_AS("U8", "1,1,2,4"), ""},
    {" {\n" KEYS " , '__metadata__' : null }  ", 8, ""},
    {ENTRIES("'format':'pt','model':'other'") "}", 8, ""},
    {BESIDE_KEYS("tokens", "I32", "1,2"), ""},
    {DESCRIBED(PLAIN_LAYER), ""},
    {WITH(STATE_LAYER, TENSOR("layers.0.state.conv", "F32", "2", 8, 16), 16), ""},
    {WITH(SLIDING_LAYER CHECKPOINT, EARLIER_KEYS("U8", "1,1,4", 12), 12), ""},
};

static const sample invalid[] = {
    {"[1,2,3]", 0, "not a safetensors file"},
    {"{}", 0, "no layers"},
    {"{" KEYS, 8, "'}' expected"},
    {"{" KEYS ",}", 8, "not valid JSON"},
    {"{" KEYS KEYS "}", 8, "',' expected"},
    {"{" KEYS "}x", 8, "goes on after"},
    {"{'\xff':1}", 0, "not valid JSON"},
    {"{'a':1}", 0, "lacks a dtype or a shape"},
    {"{'a':{'dtype':'U8','shape':[]}}", 1, "data_offsets"},
    {"{" KEYS "}", 7, "truncated"},
    {"{" KEYS "}", 9, "1 bytes after its last tensor"},
    {"{" KEYS "," TENSOR("layers.0.values", "U8", "1,2,4", 4, 12) "}", 12, "overlaps"},
    {"{" KEYS "," TENSOR("layers.0.values", "U8", "1,2,4", 9, 17) "}", 17, "gap"},
    {BESIDE_KEYS("layers.0.keys", "U8", "1,2,4"), "\"layers.0.keys\" twice"},
    {"{'__metadata__':{},'__metadata__':{}}", 0, "__metadata__ twice"},
    {"{'__metadata__':[]}", 0, "not an object"},
    {ENTRIES("'a':1") "}", 8, "not a string"},
    {ENTRIES("'a':'\\ud83d'") "}", 8, "not valid JSON"},
    {ENTRIES("'a':'\\u12'") "}", 8, "not valid JSON"},
    {"{'__metadata__':{'a':'b\\", 0, "not valid JSON"},
    {"{'__metadata__':{'a':'b", 0, "'\"' expected"},
    {ALSO("'kvkeep.model':'a\\u0000'"), "kvkeep.model has a zero byte"},
    {ALSO("'kvkeep_checksums':''"), "header, with the metadata"},
    {KEYS_AS("F16", "1,2,4"), "F16 [1, 2, 4], which does not match the 8 bytes"},
    {KEYS_AS("U8", "8,2305843009213693953,1"), "does not match"},
    {KEYS_AS("U8", "1,-2,-4"), "whole numbers"},
    {KEYS_AS("BOOL", "1,2,4"), "dtype BOOL"},
    {KEYS_AS("U8", "2,4"), "[heads, tokens, head size]"},
    {KEYS_AS("U8", "2,1,1,4"), "batch of 2"},
    {"{" TENSOR("layers.0.keys", "U8", "1,9,0", 0, 0) "}", 0, "size 1 or more"},
    {"{" TENSOR("lm_head.weight", "U8", "8", 0, 8) "}", 8, "\"lm_head.weight\" would not be"},
    {BESIDE_KEYS("layers.0.bias", "U8", "1,2,4"), "\"layers.0.bias\" would not be stored"},
    {BESIDE_KEYS("layers.1.values", "U8", "1,2,4"), "\"layers.1.values\" would not be stored"},
    {BESIDE_KEYS("layers.01.keys", "U8", "1,2,4"), "\"layers.01.keys\" would not be stored"},
    {BESIDE_KEYS("layers.4294967297.keys", "U8", "1,2,4"), "would not be stored"},
    {BESIDE_KEYS("layers.0.values", "U8", "1,4,2"), "has 4 tokens, but layers.0.keys has 2"},
    {BESIDE_KEYS("tokens", "F32", "2"), "I32 or I64"},
    {BESIDE_KEYS("tokens", "I64", "1"), "for 1 tokens, but the cache has 2"},
    {ENTRIES("'kvkeep.position':'2'") "}", 8, "no kvkeep.version"},
    {ENTRIES("'kvkeep.version':'one'") "}", 8, "whole number"},
    {ENTRIES("'kvkeep.version':'1'") "}", 8, "lacks kvkeep.position"},
    {KEPT("-2", "[]"), "kvkeep.position is \"-2\""},
    {KEPT("3", "[[0,2]]"), "end at position 3"},
    {KEPT("2", "[[0,1],[1,2]]"), "ascending, separate"},
    {KEPT("2", "[[0,2]] x"), "kvkeep.kept is not valid JSON"},
    {KEPT("3", "[[0,3]]"), "has 2 tokens, but its metadata says 3"},
    {ALSO("'kvkeep.digest_end':'1','kvkeep.digest':'abc'"), "64 hexadecimal digits"},
    {ALSO("'kvkeep.inexact_from':'3'"), "from 0 to 2"},
    {ALSO("'kvkeep.state_position':'1'"), "no layer has state"},
    {ALSO("'kvkeep.pinned':'2'"), "from 0 to 1"},
    {ALSO("'kvkeep.max_checkpoints':'1'"), "from 2 to 64"},
    {ALSO("'kvkeep.max_checkpoints':'65'"), "from 2 to 64"},
    {ALSO("'kvkeep.checkpoints.0':''"), "position above 0"},
    {ALSO("'kvkeep.checkpoints.01':''"), "position above 0"},
    {ALSO("'kvkeep.checkpoints.99999999999999999999':''"), "position above 0"},
    {ALSO("'kvkeep.checkpoints.3':''"), "lacks the token before"},
    {ALSO("'kvkeep.max_checkpoints':'2','kvkeep.checkpoints.2':'','kvkeep.checkpoints.3':'"
          "'" CHECKPOINT),
     "more checkpoints than the 2"},
    {DESCRIBED(SLIDING_LAYER CHECKPOINT), "\"checkpoints.1.layers.0.keys\" that it lacks"},
    {WITH(SLIDING_LAYER CHECKPOINT, EARLIER_KEYS("U8", "1,2,4", 16), 16), "says U8 [1, 1, 4]"},
    {WITH(SLIDING_LAYER CHECKPOINT, EARLIER_KEYS("I8", "1,1,4", 12), 12), "says U8 [1, 1, 4]"},
    {WITH(SLIDING_LAYER, EARLIER_KEYS("U8", "1,1,4", 12), 12), "would not be stored"},
    {WITH(PLAIN_LAYER CHECKPOINT, EARLIER_KEYS("U8", "1,1,4", 12), 12), "would not be stored"},
    {DESCRIBED(LAYER("`states`:[[`conv`,`f32`,[2]]]") CHECKPOINT), "no kvkeep.state_position"},
    {WITH(STATE_LAYER CHECKPOINT, TENSOR("layers.0.state.conv", "F32", "2", 8, 16), 16),
     "\"checkpoints.1.layers.0.state.conv\" that it lacks"},
    {ALSO("'kvkeep.surprise':'1'"), "unexpected key kvkeep.surprise"},
    {ALSO("'kvkeep.layers.1':'{`tensors`:[[`keys`,`u8`]],`states`:[]}'"), "\"layers.1.keys\" that"},
    {DESCRIBED(LAYER("`states`:[],`window`:0,`sinks`:0")), "window above 0"},
    {DESCRIBED(LAYER("`states`:[],`stride`:2")), "keys other than"},
    {DESCRIBED(LAYER("`states`:[[`conv`,`f33`,[2]]]")), "no dtype \"f33\""},
    {DESCRIBED("'kvkeep.layers.0':'{`tensors`:[[`keys`,`q8_0`]],`states`:[]}'"), "not the q8_0"},
    {DESCRIBED(STATE_LAYER), "\"layers.0.state.conv\" that it lacks"},
    {WITH(STATE_LAYER, TENSOR("layers.0.state.conv", "F16", "4", 8, 16), 16), "says F32 [2]"},
    {WITH(PLAIN_LAYER, TENSOR("coords", "I32", "1,2", 8, 16), 16), "for 1 tokens"},
    {WITH(PLAIN_LAYER, TENSOR("metadata", "U8", "3", 8, 11), 11), "zero byte"},
    {WITH(PLAIN_LAYER, TENSOR("metadata", "U8", "4", 8, 12), 12), "must ascend"},
    {WITH(PLAIN_LAYER, TENSOR("spans", "I64", "1,2", 8, 24), 24), "0 span_digests"},
    {WITH(PLAIN_LAYER,
          TENSOR("spans", "I64", "1,2", 8, 24) "," TENSOR("span_digests", "U8", "1,32", 24, 56),
          56),
     "span 0 is [0, 0]"},
};

static kvk_status try_open(const char *path)
{
    kvk_file *file = NULL;
    int descriptors = descriptor_count();
    kvk_status status = kvk_file_open(path, &file);
    assert_equal(file != NULL, status == KVK_OK);
    kvk_file_close(file);
    assert_equal(descriptor_count(), descriptors);
    return status;
}

START_TEST(samples_are_good_until_spoiled)
{
    write_safetensors("file", good[_i].header, good[_i].data_bytes);
    assert_ok(import_as("chat", "file"));
    assert_change(imported, 2, 0, 2);
}
END_TEST

START_TEST(invalid_file_is_refused_with_its_cause)
{
    write_safetensors("bad.st", invalid[_i].header, invalid[_i].data_bytes);
    assert_fails(try_open("bad.st"), KVK_INVALID, "bad.st", invalid[_i].cause);
}
END_TEST

START_TEST(newer_metadata_names_both_versions)
{
    write_safetensors("file", ENTRIES("'kvkeep.version':'7','kvkeep.new':''") "}", 8);
    assert_fails(try_open("file"), KVK_UNSUPPORTED, "version 7", "version 1", "upgrade");
}
END_TEST

START_TEST(sizes_past_the_limits_are_refused)
{
    write_file("file", "\x01\x00\x00\x04\x00\x00\x00\x00{}", 10);
    assert_fails(try_open("file"), KVK_LIMIT, "67108865", "64 MiB");
    write_safetensors("file", "{" TENSOR("layers.0.keys", "F64", "4096,0,4096", 0, 0) "}", 0);
    assert_fails(try_open("file"), KVK_LIMIT, "bytes a token");
    write_safetensors("file", "{" TENSOR("layers.0.keys", "U8", "4294967297,0,1", 0, 0) "}", 0);
    assert_fails(try_open("file"), KVK_LIMIT, "one token");
}
END_TEST

START_TEST(only_regular_files_are_read)
{
    assert_equal(mkfifo("pipe", 0600), 0);
    assert_equal(symlink(STORE_PATH "/lock.mdb", "link"), 0);
    assert_fails(try_open("missing"), KVK_NOT_FOUND, "missing");
    assert_fails(try_open("."), KVK_INVALID, "directory");
    assert_fails(try_open("pipe"), KVK_INVALID, "not a regular file");
    assert_fails(try_open("link"), KVK_INVALID, "belongs to a store");
}
END_TEST

START_TEST(every_truncation_is_called_that)
{
    grow_rich("chat", 10);
    assert_ok(export_to("chat", "file"));
    kvk_file *file = NULL;
    assert_ok(kvk_file_open("file", &file));
    for (int64_t size = file_size("file") - 1; size >= 0; size--) {
        assert_equal(truncate("file", size), 0);
        assert_fails(try_open("file"), KVK_INVALID, "truncated");
    }
    assert_refused(kvk_import(store, "copy", file, NULL, NULL), KVK_INVALID, "truncated while");
    kvk_file_close(file);
}
END_TEST

START_TEST(wrong_arguments_are_refused)
{
    grow("chat", &plain_layout, 1);
    kvk_export_options options = kvk_export_options_init();
    options.format = (kvk_format)9;
    assert_fails(export_with("chat", "file", &options), KVK_UNSUPPORTED, "format");
    options.size = 0;
    assert_fails(export_with("chat", "file", &options), KVK_INVALID, "_init");
    assert_fails(export_to("chat", ""), KVK_INVALID, "path");
    assert_fails(try_open(NULL), KVK_INVALID, "path");
    assert_ok(export_to("chat", "file"));
    assert_refused(import_as("", "file"), KVK_INVALID, "empty");
    assert_refused(import_with("copy", "file", &(kvk_import_options){0}), KVK_INVALID, "_init");
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite = suite_create("bad_files");
    TCase *tests = add_store_case(suite, "bad_files");
    tcase_add_loop_test(tests, samples_are_good_until_spoiled, 0, COUNT(good));
    tcase_add_loop_test(tests, invalid_file_is_refused_with_its_cause, 0, COUNT(invalid));
    tcase_add_test(tests, newer_metadata_names_both_versions);
    tcase_add_test(tests, sizes_past_the_limits_are_refused);
    tcase_add_test(tests, only_regular_files_are_read);
    tcase_add_test(tests, every_truncation_is_called_that);
    tcase_add_test(tests, wrong_arguments_are_refused);
    return suite;
}
