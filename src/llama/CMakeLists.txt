file(GLOB sources CONFIGURE_DEPENDS *.c)
add_library(kvkeep_llama_objects OBJECT ${sources})
target_link_libraries(kvkeep_llama_objects PUBLIC kvkeep_support_objects llama)
target_compile_definitions(kvkeep_llama_objects PRIVATE KVK_LLAMA_NO_BUILD_CHECK
  KVL_GGML_VERSION="${GGML_VERSION}" KVL_GGML_COMMIT="${GGML_BUILD_COMMIT}")

kvkeep_add_library(kvkeep_llama OBJECTS kvkeep_llama_objects kvkeep_support_objects
  ALIAS llama USES kvkeep)

# kvkeep_llama.h includes llama.h.
target_link_libraries(kvkeep_llama PUBLIC llama)
target_link_libraries(kvkeep_llama_static PUBLIC llama)
