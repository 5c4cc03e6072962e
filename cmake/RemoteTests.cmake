# The pytest suite that needs an S3 server.

set(KVKEEP_WEED "" CACHE FILEPATH "SeaweedFS's weed; tools/setup.sh seaweedfs installs one")
if(NOT KVKEEP_WEED OR NOT with_remote)
  return()
endif()

set(left_out)
if(KVKEEP_SANITIZE)
  list(APPEND left_out -m sanitized)
endif()
if(KVKEEP_SANITIZE OR NOT KVKEEP_PYTHON_PACKAGE)
  list(APPEND left_out --ignore=tests/remote/test_sync.py --ignore=tests/remote/test_erasure.py
    --ignore=tests/remote/test_collecting.py --ignore=tests/remote/test_pulling.py
    --ignore=tests/remote/test_prefixes.py --ignore=tests/remote/test_permissions.py
    --ignore=tests/remote/test_renewal.py)
endif()
if(KVKEEP_SANITIZE OR NOT TARGET kvkeep_chat)
  list(APPEND left_out --ignore=tests/remote/test_conversation.py)
endif()
kvkeep_add_pytest(remote ${left_out})

add_executable(remote_resume tests/remote/programs/resume.c)
target_link_libraries(remote_resume PRIVATE kvkeep::remote)
set_property(TEST pytest.remote APPEND PROPERTY ENVIRONMENT
  KVKEEP_RESUME=$<TARGET_FILE:remote_resume> PYTHONPATH=${PROJECT_BINARY_DIR}/python)
add_library(remote_late_clock MODULE tests/remote/programs/late_clock.c)
set_property(TEST pytest.remote APPEND PROPERTY ENVIRONMENT
  KVKEEP_LATE_CLOCK=$<TARGET_FILE:remote_late_clock>)
if(TARGET kvkeep_chat AND NOT KVKEEP_SANITIZE)
  kvkeep_use_models(pytest.remote)
  set_property(TEST pytest.remote APPEND PROPERTY ENVIRONMENT
    KVKEEP_CHAT=$<TARGET_FILE:kvkeep_chat> KVKEEP_REAL_MODEL=${KVKEEP_REAL_MODEL})
endif()
set_property(TEST pytest.remote APPEND PROPERTY ENVIRONMENT KVKEEP_WEED=${KVKEEP_WEED})
set_property(TEST pytest.remote APPEND PROPERTY LABELS remote)

# On a second server, what depends on the server. With KVKEEP_MINIO set, the whole suite runs there.
set(KVKEEP_MINIO "" CACHE FILEPATH "MinIO's server; tools/setup.sh minio installs one")
if(KVKEEP_MINIO AND KVKEEP_PYTHON_PACKAGE AND NOT KVKEEP_SANITIZE)
  kvkeep_add_end_to_end_test(pytest.remote_minio
    ${KVKEEP_PYTHON} -m pytest -q -p no:cacheprovider -o tmp_path_retention_policy=failed
    tests/remote/test_minio.py tests/remote/test_commands.py tests/remote/test_sync.py)
  set_property(TEST pytest.remote_minio APPEND PROPERTY ENVIRONMENT KVKEEP_MINIO=${KVKEEP_MINIO}
    KVKEEP_RESUME=$<TARGET_FILE:remote_resume> PYTHONPATH=${PROJECT_BINARY_DIR}/python)
  set_property(TEST pytest.remote_minio APPEND PROPERTY LABELS remote)
endif()
