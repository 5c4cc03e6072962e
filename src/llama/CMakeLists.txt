file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.c)
add_library(kvkeep_llama_objects OBJECT ${sources})
target_link_libraries(kvkeep_llama_objects PUBLIC kvkeep_ggml llama)
target_compile_definitions(kvkeep_llama_objects PRIVATE KVK_LLAMA_NO_BUILD_CHECK
  KVL_GGML_VERSION="${GGML_VERSION}" KVL_GGML_COMMIT="${GGML_BUILD_COMMIT}")

include(CheckCSourceCompiles)
set(CMAKE_REQUIRED_LIBRARIES llama)
set(CMAKE_TRY_COMPILE_TARGET_TYPE STATIC_LIBRARY)
unset(KVKEEP_LLAMA_TELLS_CAUSAL CACHE)
check_c_source_compiles("#include <llama.h>\nint size = sizeof &llama_get_causal_attn;"
  KVKEEP_LLAMA_TELLS_CAUSAL)
if(KVKEEP_LLAMA_TELLS_CAUSAL)
  target_compile_definitions(kvkeep_llama_objects PRIVATE KVL_HAS_CAUSAL_GETTER)
endif()

kvkeep_add_library(kvkeep_llama OBJECTS kvkeep_llama_objects kvkeep_ggml kvkeep_base
  ALIAS llama USES kvkeep)

# kvkeep_llama.h includes llama.h.
target_link_libraries(kvkeep_llama PUBLIC llama PRIVATE m)
target_link_libraries(kvkeep_llama_static PUBLIC llama PRIVATE m)
