# The pytest suites that need PyTorch. The package's one binary serves any Python.

set(KVKEEP_TORCH_PYTHON "" CACHE FILEPATH
  "A Python with tools/requirements-torch.txt installed; tools/setup.sh torch makes one")
set(KVKEEP_NEWEST_TRANSFORMERS ${PROJECT_SOURCE_DIR}/.deps/transformers CACHE PATH
  "A folder with tools/requirements-transformers.txt installed; tools/setup.sh torch makes one")
if(NOT KVKEEP_TORCH_PYTHON OR NOT KVKEEP_PYTHON_PACKAGE OR KVKEEP_SANITIZE)
  return()
endif()

# The arguments after the suite are added to the environment.
function(kvkeep_add_torch_pytest name suite)
  kvkeep_add_end_to_end_test(pytest.${name}
    ${KVKEEP_TORCH_PYTHON} -m pytest -q -p no:cacheprovider -o tmp_path_retention_policy=failed
    tests/${suite})
  set_property(TEST pytest.${name} APPEND PROPERTY ENVIRONMENT ${ARGN})
  set_property(TEST pytest.${name} APPEND PROPERTY LABELS torch)
endfunction()

set(oldest ${PROJECT_BINARY_DIR}/python)
set(newest ${KVKEEP_NEWEST_TRANSFORMERS}:${oldest})
kvkeep_add_torch_pytest(torch
  "python/test_torch.py;${PROJECT_SOURCE_DIR}/tests/python/test_torch_gpu.py;--noconftest"
  PYTHONPATH=${oldest})
kvkeep_add_torch_pytest(transformers transformers
  KVKEEP_TRANSFORMERS=OLDEST PYTHONPATH=${oldest} KVKEEP_OTHER_PYTHONPATH=${newest})
kvkeep_add_torch_pytest(transformers_newest transformers
  KVKEEP_TRANSFORMERS=NEWEST PYTHONPATH=${newest} KVKEEP_OTHER_PYTHONPATH=${oldest})
