add_executable(kvkeep_demo capture.c compare.c main.c stream.c)
target_link_libraries(kvkeep_demo PRIVATE kvkeep::kvkeep PkgConfig::JANSSON)
set_target_properties(kvkeep_demo PROPERTIES OUTPUT_NAME kvkeep-demo)
