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
    --ignore=tests/remote/test_prefixes.py)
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
