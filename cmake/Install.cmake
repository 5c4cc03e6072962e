# Everything that is installed finds the rest relative to itself, so a prefix can be moved.

include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

set(package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/kvkeep)
set(pkgconfig_dir ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig)
file(RELATIVE_PATH pc_to_lib ${pkgconfig_dir} ${CMAKE_INSTALL_FULL_LIBDIR})
file(RELATIVE_PATH pc_to_include ${pkgconfig_dir} ${CMAKE_INSTALL_FULL_INCLUDEDIR})
file(RELATIVE_PATH bin_to_lib ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})
if(APPLE)
  set(origin @loader_path)
else()
  set(origin $ORIGIN)
endif()

function(kvkeep_install_library target export)
  get_target_property(file_name ${target} OUTPUT_NAME)
  install(TARGETS ${target} EXPORT ${export}-shared
    INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
  install(TARGETS ${target}_static EXPORT ${export}-static
    INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
  install(FILES include/${target}.h TYPE INCLUDE)
  configure_file(cmake/${file_name}.pc.in ${file_name}.pc @ONLY)
  install(FILES ${PROJECT_BINARY_DIR}/${file_name}.pc
    DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
endfunction()

# Installs what a program prints at build time, unless it cannot run here.
function(kvkeep_install_printed destination name program)
  if(CMAKE_CROSSCOMPILING AND NOT CMAKE_CROSSCOMPILING_EMULATOR)
    return()
  endif()
  set(file ${PROJECT_BINARY_DIR}/printed/${name})
  file(MAKE_DIRECTORY ${PROJECT_BINARY_DIR}/printed)
  add_custom_command(OUTPUT ${file} COMMAND ${program} ${ARGN} > ${file} DEPENDS ${program})
  add_custom_target(kvkeep_printed_${name} ALL DEPENDS ${file})
  install(FILES ${file} DESTINATION ${destination})
endfunction()

kvkeep_install_library(kvkeep kvkeep)
if(KVKEEP_TOOL)
  kvkeep_install_library(kvkeep_formats kvkeep)
  set_property(TARGET kvkeep_formats APPEND PROPERTY INSTALL_RPATH ${origin})
  set_property(TARGET kvkeep_tool APPEND PROPERTY INSTALL_RPATH ${origin}/${bin_to_lib})
  install(TARGETS kvkeep_tool)
  foreach(companion kvkeep_remote_tool kvkeep_serve_tool)
    if(TARGET ${companion})
      set_property(TARGET ${companion} APPEND PROPERTY INSTALL_RPATH ${origin}/${bin_to_lib})
      install(TARGETS ${companion})
    endif()
  endforeach()
  kvkeep_install_printed(${CMAKE_INSTALL_MANDIR}/man1 kvkeep.1 kvkeep_tool help --manual)
  kvkeep_install_printed(${CMAKE_INSTALL_DATADIR}/bash-completion/completions kvkeep
    kvkeep_tool help --completion bash)
  kvkeep_install_printed(${CMAKE_INSTALL_DATADIR}/zsh/site-functions _kvkeep
    kvkeep_tool help --completion zsh)
endif()

if(with_remote)
  kvkeep_install_library(kvkeep_remote kvkeep-remote)
  install(EXPORT kvkeep-remote-shared NAMESPACE kvkeep:: DESTINATION ${package_dir})
  install(EXPORT kvkeep-remote-static NAMESPACE kvkeep:: DESTINATION ${package_dir})
  set_property(TARGET kvkeep_remote APPEND PROPERTY INSTALL_RPATH ${origin})
endif()

# llama.cpp stays where it was found, which is seldom a place that the loader searches.
if(with_llama)
  kvkeep_install_library(kvkeep_llama kvkeep-llama)
  install(EXPORT kvkeep-llama-shared NAMESPACE kvkeep:: DESTINATION ${package_dir})
  install(EXPORT kvkeep-llama-static NAMESPACE kvkeep:: DESTINATION ${package_dir})
  set_property(TARGET kvkeep_llama APPEND PROPERTY INSTALL_RPATH ${origin} ${LLAMA_LIB_DIR})
endif()
if(TARGET kvkeep_chat)
  set_property(TARGET kvkeep_chat APPEND PROPERTY
    INSTALL_RPATH ${origin}/${bin_to_lib} ${LLAMA_LIB_DIR})
  install(TARGETS kvkeep_chat)
  if(NOT CMAKE_CROSSCOMPILING)
    set(page ${PROJECT_BINARY_DIR}/printed/kvkeep-chat.1)
    set(script ${CMAKE_CURRENT_LIST_DIR}/ChatManual.cmake)
    add_custom_command(OUTPUT ${page} DEPENDS kvkeep_chat ${script}
      COMMAND ${CMAKE_COMMAND} -DPROGRAM=$<TARGET_FILE:kvkeep_chat> -DOUTPUT=${page} -P ${script})
    add_custom_target(kvkeep_chat_manual ALL DEPENDS ${page})
    install(FILES ${page} DESTINATION ${CMAKE_INSTALL_MANDIR}/man1)
  endif()
endif()

install(EXPORT kvkeep-shared NAMESPACE kvkeep:: DESTINATION ${package_dir})
install(EXPORT kvkeep-static NAMESPACE kvkeep:: DESTINATION ${package_dir})
configure_file(cmake/kvkeep-config.cmake.in kvkeep-config.cmake @ONLY)
write_basic_package_version_file(kvkeep-config-version.cmake COMPATIBILITY SameMajorVersion)
install(
  FILES ${PROJECT_BINARY_DIR}/kvkeep-config.cmake ${PROJECT_BINARY_DIR}/kvkeep-config-version.cmake
  DESTINATION ${package_dir})
