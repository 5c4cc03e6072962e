# The tests that drive the built programs from outside: the pytest suites and the demo.

function(kvkeep_add_end_to_end_test name)
  add_test(NAME ${name} COMMAND ${ARGN} WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
  # A sanitizer's usual exit status is 1, which a test would take for the tool's own refusal.
  set(environment
    KVKEEP=$<TARGET_FILE:kvkeep_tool>
    ASAN_OPTIONS=exitcode=99
    UBSAN_OPTIONS=exitcode=99:print_stacktrace=1)
  set_tests_properties(${name} PROPERTIES ENVIRONMENT "${environment}" LABELS end-to-end)
endfunction()

function(kvkeep_add_pytest suite)
  kvkeep_add_end_to_end_test(pytest.${suite}
    ${KVKEEP_PYTHON} -m pytest -q -p no:cacheprovider -o tmp_path_retention_policy=failed
    tests/${suite} ${ARGN})
endfunction()

# The servers' suites test their replicas only where there is a bucket; see RemoteTests.cmake.
if(NOT KVKEEP_WEED OR NOT with_remote)
  set(without_replicas --ignore-glob=*/test_replicas.py)
endif()

function(kvkeep_add_llama_pytest suite)
  kvkeep_add_pytest(${suite} ${ARGN})
  kvkeep_use_models(pytest.${suite})
  set_property(TEST pytest.${suite} APPEND PROPERTY ENVIRONMENT
    KVKEEP_CHAT=$<TARGET_FILE:kvkeep_chat>
    KVKEEP_REAL_MODEL=${KVKEEP_REAL_MODEL}
    LLAMA_BIN=${LLAMA_BIN_DIR})
endfunction()

kvkeep_add_pytest(tool --ignore=tests/tool/test_full_disk.py)
if(CMAKE_SYSTEM_NAME STREQUAL "Linux")
  kvkeep_add_end_to_end_test(pytest.tool_full_disk
    ${KVKEEP_PYTHON} -m pytest -q -p no:cacheprovider tests/tool/test_full_disk.py)
  set_property(TEST pytest.tool_full_disk APPEND PROPERTY LABELS namespaces)
endif()
kvkeep_add_pytest(formats)

# This suite makes builds of its own, which a sanitizer here would not change.
if(TARGET kvkeep_chat AND NOT KVKEEP_SANITIZE)
  kvkeep_add_llama_pytest(install)
elseif(NOT KVKEEP_SANITIZE)
  kvkeep_add_pytest(install --ignore=tests/install/test_llama.py)
endif()

# This one spends its time in MLX. tests/formats puts the same files through the sanitizers.
if(CMAKE_BUILD_TYPE STREQUAL "Release" AND NOT KVKEEP_SANITIZE)
  kvkeep_add_pytest(mlx)
endif()

if(KVKEEP_PYTHON_PACKAGE)
  kvkeep_add_pytest(python --ignore-glob=*/test_torch*.py) # those are in TorchTests.cmake
  set_property(TEST pytest.python APPEND PROPERTY ENVIRONMENT
    PYTHONPATH=${PROJECT_BINARY_DIR}/python)
endif()

# This one spends its time in Chromium. tests/tool puts `report` through the sanitizers.
if(KVKEEP_PYTHON_PACKAGE AND CMAKE_BUILD_TYPE STREQUAL "Release" AND NOT KVKEEP_SANITIZE)
  kvkeep_add_pytest(report)
  set_property(TEST pytest.report APPEND PROPERTY ENVIRONMENT
    PYTHONPATH=${PROJECT_BINARY_DIR}/python)
endif()

# These spend their time in llama.cpp, which no sanitizer sees into.
if(TARGET kvkeep_chat AND NOT KVKEEP_SANITIZE)
  kvkeep_add_llama_pytest(chat)
  if(with_serve)
    kvkeep_add_llama_pytest(serve ${without_replicas})
    set_property(TEST pytest.serve APPEND PROPERTY ENVIRONMENT KVKEEP_WEED=${KVKEEP_WEED})
  endif()
  if(KVKEEP_OTHER_LLAMA)
    kvkeep_add_llama_pytest(slots)
    set_property(TEST pytest.slots APPEND PROPERTY ENVIRONMENT
      OTHER_LLAMA_BIN=${KVKEEP_OTHER_LLAMA}/bin)
  else()
    kvkeep_add_llama_pytest(slots --ignore=tests/slots/test_between_builds.py)
  endif()
endif()

# It spends its time in the peers, and measures the heap through glibc's allocator.
if(TARGET kvkeep_bench AND NOT KVKEEP_SANITIZE)
  kvkeep_add_pytest(bench)
  set_property(TEST pytest.bench APPEND PROPERTY ENVIRONMENT
    KVKEEP_BENCH=$<TARGET_FILE:kvkeep_bench>)
endif()

kvkeep_add_end_to_end_test(demo
  bash tools/demo/run.sh $<TARGET_FILE:kvkeep_tool> $<TARGET_FILE:kvkeep_demo>)
