# CTest reads this before it starts any test. It keeps them all from a cloud's metadata address, and
# from the AWS account of whoever runs them. tests/support/no_cloud.py does so for pytest by hand.
execute_process(COMMAND env OUTPUT_VARIABLE environment)
string(REGEX MATCHALL "(AWS|KVKEEP_S3)_[A-Z0-9_]+" names "${environment}")
foreach(name IN LISTS names)
  unset(ENV{${name}})
endforeach()
set(ENV{AWS_EC2_METADATA_DISABLED} true)
set(ENV{AWS_CONFIG_FILE} /dev/null)
set(ENV{AWS_SHARED_CREDENTIALS_FILE} /dev/null)
