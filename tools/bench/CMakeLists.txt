file(GLOB sources CONFIGURE_DEPENDS *.c)
add_executable(kvkeep_bench ${sources})
set_target_properties(kvkeep_bench PROPERTIES OUTPUT_NAME kvkeep-bench)
target_link_libraries(kvkeep_bench PRIVATE kvkeep::kvkeep PkgConfig::LMDB PkgConfig::JANSSON)
