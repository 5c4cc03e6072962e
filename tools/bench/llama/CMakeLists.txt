# clang-tidy reports false errors in a file that the compilation database lists twice.
add_library(kvkeep_bench_borrowed STATIC ../measure.c ../results.c ../support.c)
set_target_properties(kvkeep_bench_borrowed PROPERTIES EXPORT_COMPILE_COMMANDS OFF)
target_link_libraries(kvkeep_bench_borrowed PUBLIC kvkeep::kvkeep PkgConfig::JANSSON)
# The chat has a function of that name too.
target_compile_definitions(kvkeep_bench_borrowed PUBLIC must=bench_must)

add_executable(kvkeep_bench_llama first_token.c generation.c load.c main.c)
set_target_properties(kvkeep_bench_llama PROPERTIES OUTPUT_NAME kvkeep-bench-llama)
target_link_libraries(kvkeep_bench_llama PRIVATE kvkeep_bench_borrowed kvkeep_chat_core)
