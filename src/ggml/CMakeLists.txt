# llama.cpp's files and states, for the formats library and the adapter. Each links a private copy.
file(GLOB sources CONFIGURE_DEPENDS *.c)
add_library(kvkeep_ggml OBJECT ${sources})
target_link_libraries(kvkeep_ggml PUBLIC kvkeep_base)
target_sources(kvkeep_ggml INTERFACE $<TARGET_OBJECTS:kvkeep_ggml>)
