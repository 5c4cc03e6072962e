file(GLOB sources CONFIGURE_DEPENDS *.c)
add_library(kvkeep_formats_objects OBJECT ${sources})
target_include_directories(kvkeep_formats_objects PUBLIC ${PROJECT_SOURCE_DIR}/include)
target_link_libraries(kvkeep_formats_objects PUBLIC PkgConfig::JANSSON)

kvkeep_add_library(kvkeep_formats OBJECTS kvkeep_formats_objects ALIAS formats
  USES kvkeep LINKS PkgConfig::JANSSON)
