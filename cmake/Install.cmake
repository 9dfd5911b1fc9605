# The installed CMake package: find_package(logitd [COMPONENTS kernels client]).
include_guard(GLOBAL)
include(GNUInstallDirs)
include(CMakePackageConfigHelpers)

# logitd_install_component(<name> TARGETS <target>... [HEADERS <path>...] [DEPENDENCIES <script>])
#
# Headers keep their path from the project's root, under include/logitd. The script finds what the
# targets link, and runs only for projects that ask for the component.
function(logitd_install_component name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" DEPENDENCIES "TARGETS;HEADERS")
  set(package_dir "${CMAKE_INSTALL_LIBDIR}/cmake/logitd")
  install(TARGETS ${arg_TARGETS} EXPORT logitd-${name}-targets COMPONENT ${name})
  install(EXPORT logitd-${name}-targets NAMESPACE logitd:: DESTINATION "${package_dir}"
          COMPONENT ${name})
  foreach(header IN LISTS arg_HEADERS)
    cmake_path(GET header PARENT_PATH folder)
    install(FILES "${PROJECT_SOURCE_DIR}/${header}"
            DESTINATION "${CMAKE_INSTALL_INCLUDEDIR}/logitd/${folder}" COMPONENT ${name})
  endforeach()
  if(arg_DEPENDENCIES)
    install(FILES "${arg_DEPENDENCIES}" DESTINATION "${package_dir}"
            RENAME logitd-${name}-dependencies.cmake COMPONENT ${name})
  endif()
  install(FILES "${PROJECT_SOURCE_DIR}/cmake/logitd-config.cmake"
                "${PROJECT_BINARY_DIR}/logitd-config-version.cmake"
          DESTINATION "${package_dir}" COMPONENT ${name})
endfunction()

write_basic_package_version_file("${PROJECT_BINARY_DIR}/logitd-config-version.cmake"
                                 COMPATIBILITY SameMinorVersion)
