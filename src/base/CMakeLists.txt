# What every library and tool needs. Each links a private copy.
file(GLOB sources CONFIGURE_DEPENDS *.c)
add_library(kvkeep_base OBJECT ${sources})
target_include_directories(kvkeep_base PUBLIC ${PROJECT_SOURCE_DIR}/include ..)
target_link_libraries(kvkeep_base PUBLIC Threads::Threads)

# xxHash is used as a header only.
target_include_directories(kvkeep_base SYSTEM PUBLIC ${XXHASH_INCLUDE_DIRS})

# Object libraries pass on their settings, but their objects only like this.
target_sources(kvkeep_base INTERFACE $<TARGET_OBJECTS:kvkeep_base>)
