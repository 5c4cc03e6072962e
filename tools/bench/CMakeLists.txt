pkg_check_modules(ROCKSDB QUIET IMPORTED_TARGET rocksdb)
pkg_check_modules(SQLITE QUIET IMPORTED_TARGET sqlite3)
if(NOT ROCKSDB_FOUND OR NOT SQLITE_FOUND OR NOT CMAKE_SYSTEM_NAME STREQUAL "Linux")
  message(STATUS "kvkeep-bench is left out: it needs Linux, RocksDB and SQLite (tools/setup.sh bench)")
  return()
endif()

file(GLOB sources CONFIGURE_DEPENDS *.c)
add_executable(kvkeep_bench ${sources})
set_target_properties(kvkeep_bench PROPERTIES OUTPUT_NAME kvkeep-bench)
# RocksDB's C API does not tell its version.
target_compile_definitions(kvkeep_bench PRIVATE
  ROCKSDB_VERSION="${ROCKSDB_VERSION}"
  COMPILER="${CMAKE_C_COMPILER_ID} ${CMAKE_C_COMPILER_VERSION}"
  BUILD_TYPE="$<CONFIG>")
target_link_libraries(kvkeep_bench PRIVATE
  kvkeep::kvkeep PkgConfig::JANSSON PkgConfig::LMDB PkgConfig::ROCKSDB PkgConfig::SQLITE
  Threads::Threads m)
