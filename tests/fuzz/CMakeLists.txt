# Each fuzz_<name>.c is a program. In tools/fuzz.sh's build libFuzzer drives it. In any other,
# driver.c does, as the CTest test fuzz.<name>.
add_library(kvkeep_fuzz_common OBJECT entry.c exercise.c sample.c)
target_link_libraries(kvkeep_fuzz_common PUBLIC kvkeep_test_support)
if(KVKEEP_SANITIZE MATCHES "fuzzer-no-link")
  set(driver -fsanitize=fuzzer)
else()
  add_library(kvkeep_fuzz_driver OBJECT driver.c)
  target_link_libraries(kvkeep_fuzz_driver PUBLIC kvkeep_test_support)
  set(driver kvkeep_fuzz_driver)
endif()

function(kvkeep_add_fuzzer name)
  add_executable(fuzz_${name} fuzz_${name}.c)
  target_link_libraries(fuzz_${name} PRIVATE ${driver} kvkeep_fuzz_common kvkeep_objects ${ARGN})
  if(TARGET kvkeep_fuzz_driver)
    add_test(NAME fuzz.${name} COMMAND fuzz_${name})
    set_tests_properties(fuzz.${name} PROPERTIES LABELS fuzz)
  endif()
endfunction()

kvkeep_add_fuzzer(records -Wl,--wrap=hash_bytes)
kvkeep_add_fuzzer(pages)
kvkeep_add_fuzzer(safetensors kvkeep_formats_objects)
kvkeep_add_fuzzer(llama kvkeep_formats_objects)
target_sources(fuzz_llama PRIVATE
  "$<FILTER:$<TARGET_OBJECTS:kvkeep_test_formats>,INCLUDE,/llama_files[.]c[.]o>")
kvkeep_add_fuzzer(text kvkeep_formats_objects kvkeep_tool_common)
target_sources(fuzz_text PRIVATE $<TARGET_OBJECTS:kvkeep_tool>
  "$<FILTER:$<TARGET_OBJECTS:kvkeep_tool_objects>,EXCLUDE,/main[.]c[.]o>")
if(with_remote)
  kvkeep_add_fuzzer(manifest kvkeep_remote_objects)
endif()
