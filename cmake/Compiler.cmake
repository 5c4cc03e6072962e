# How all of kvkeep's C is compiled. None of it reaches a parent project.

set(CMAKE_C_STANDARD 11)
set(CMAKE_C_STANDARD_REQUIRED ON)
set(CMAKE_C_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
if(PROJECT_IS_TOP_LEVEL)
  set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
endif()

add_compile_definitions(_GNU_SOURCE _FILE_OFFSET_BITS=64)
add_compile_options(
  -Wall -Wextra -Wconversion -Wformat-security -Wmissing-prototypes -Wshadow -Wstrict-prototypes
  -Wundef)
# A fused multiply and add rounds once, so Arm would quantise to other bytes than x86-64.
add_compile_options(-ffp-contract=off)
if(KVKEEP_WERROR)
  add_compile_options(-Werror)
endif()

if(KVKEEP_SANITIZE)
  add_compile_options(
    -fsanitize=${KVKEEP_SANITIZE} -fno-sanitize-recover=all -fno-omit-frame-pointer)
  add_link_options(-fsanitize=${KVKEEP_SANITIZE})
endif()
