add_executable(kvkeep_bench_llama
  first_token.c generation.c main.c ../measure.c ../results.c ../support.c)
set_target_properties(kvkeep_bench_llama PROPERTIES OUTPUT_NAME kvkeep-bench-llama)
# The chat has a function of that name too.
target_compile_definitions(kvkeep_bench_llama PRIVATE must=bench_must)
target_link_libraries(kvkeep_bench_llama PRIVATE kvkeep_chat_core)
