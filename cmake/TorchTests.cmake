# The pytest suites that need PyTorch. The package's one binary serves any Python.

set(KVKEEP_TORCH_PYTHON "" CACHE FILEPATH
  "A Python with tools/requirements-torch.txt installed; tools/setup.sh torch makes one")
if(NOT KVKEEP_TORCH_PYTHON OR NOT KVKEEP_PYTHON_PACKAGE OR KVKEEP_SANITIZE)
  return()
endif()

function(kvkeep_add_torch_pytest suite)
  set(KVKEEP_PYTHON ${KVKEEP_TORCH_PYTHON})
  kvkeep_add_pytest(${suite})
  set_property(TEST pytest.${suite} APPEND PROPERTY ENVIRONMENT
    PYTHONPATH=${PROJECT_BINARY_DIR}/python)
  set_property(TEST pytest.${suite} APPEND PROPERTY LABELS torch)
endfunction()

kvkeep_add_torch_pytest(python_torch)
kvkeep_add_torch_pytest(transformers)
