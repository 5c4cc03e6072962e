# What the optional libraries have in common. Each gets a private copy.
file(GLOB sources CONFIGURE_DEPENDS *.c ../ggml/*.c)
add_library(kvkeep_support_objects OBJECT ${sources})
target_include_directories(kvkeep_support_objects PUBLIC ${PROJECT_SOURCE_DIR}/include ..)
target_include_directories(kvkeep_support_objects SYSTEM PUBLIC ${XXHASH_INCLUDE_DIRS})

# Object libraries pass on their settings, but their objects only like this.
target_sources(kvkeep_support_objects INTERFACE $<TARGET_OBJECTS:kvkeep_support_objects>)
