"""Keeps every test from a cloud's metadata address, and from the AWS account of whoever runs it.

pyproject.toml loads this into each pytest before any conftest.py. cmake/NoCloud.cmake is its twin.
"""

import os

for name in [name for name in os.environ if name.startswith(("AWS_", "KVKEEP_S3_"))]:
    del os.environ[name]
os.environ.update(
    AWS_EC2_METADATA_DISABLED="true",
    AWS_CONFIG_FILE=os.devnull,
    AWS_SHARED_CREDENTIALS_FILE=os.devnull,
)
