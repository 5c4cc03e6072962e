# The models that the tests of llama.cpp run.

set(KVKEEP_REAL_MODEL ${PROJECT_SOURCE_DIR}/.deps/models/smollm2-135m-instruct.gguf CACHE FILEPATH
  "SmolLM2-135M-Instruct as a GGUF file; tools/setup.sh model makes the default one")
set(KVKEEP_OTHER_LLAMA "" CACHE PATH
  "The prefix of a llama.cpp with another version of slots, for the tests that move one between builds")
set(tiny_models ${PROJECT_BINARY_DIR}/models)

if(with_llama)
  add_test(NAME models
    COMMAND ${KVKEEP_PYTHON} ${PROJECT_SOURCE_DIR}/tests/llama/make_models.py ${tiny_models})
  set_tests_properties(models PROPERTIES FIXTURES_SETUP models)
endif()

# kvkeep_use_models(TEST...): the tests find the tiny models in the directory KVKEEP_MODELS.
function(kvkeep_use_models)
  set_property(TEST ${ARGN} APPEND PROPERTY FIXTURES_REQUIRED models)
  set_property(TEST ${ARGN} APPEND PROPERTY ENVIRONMENT KVKEEP_MODELS=${tiny_models})
  set_property(TEST ${ARGN} APPEND PROPERTY LABELS llama)
endfunction()
