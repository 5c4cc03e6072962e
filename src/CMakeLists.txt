file(GLOB sources CONFIGURE_DEPENDS core/*.c storage/*.c session/*.c)
add_library(kvkeep_objects OBJECT ${sources})
target_include_directories(kvkeep_objects PUBLIC ${PROJECT_SOURCE_DIR}/include . ${XXHASH_INCLUDE_DIRS})
target_link_libraries(kvkeep_objects PUBLIC PkgConfig::LMDB PkgConfig::MD Threads::Threads m)

add_library(kvkeep SHARED)
target_link_libraries(kvkeep PRIVATE kvkeep_objects)
target_include_directories(kvkeep PUBLIC ${PROJECT_SOURCE_DIR}/include)
add_library(kvkeep::kvkeep ALIAS kvkeep)
