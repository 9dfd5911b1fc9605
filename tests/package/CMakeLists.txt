# Installs a component, then builds and runs the separate project in the folder of the same name.
# The other arguments are the command that runs its program.
function(add_package_test component)
  set(work "${CMAKE_CURRENT_BINARY_DIR}/${component}")
  add_test(NAME Package.Install.${component}
    COMMAND "${CMAKE_COMMAND}" --install "${PROJECT_BINARY_DIR}" --component ${component}
            --prefix "${work}/prefix")
  add_test(NAME Package.Use.${component}
    COMMAND "${CMAKE_CTEST_COMMAND}"
            --build-and-test "${CMAKE_CURRENT_SOURCE_DIR}/${component}" "${work}/build"
            --build-generator "${CMAKE_GENERATOR}"
            --build-options "-DCMAKE_PREFIX_PATH=${work}/prefix" "-DCMAKE_C_FLAGS=${CMAKE_C_FLAGS}"
                            "-DCMAKE_CXX_FLAGS=${CMAKE_CXX_FLAGS}"
            --test-command ${ARGN})
  set_tests_properties(Package.Install.${component} PROPERTIES FIXTURES_SETUP ${component})
  set_tests_properties(Package.Use.${component} PROPERTIES FIXTURES_REQUIRED ${component})
endfunction()

add_package_test(kernels consumer)
if(LOGITD_SERVICE)
  add_package_test(client "${CMAKE_CURRENT_SOURCE_DIR}/client/with_server.sh"
                   "${CMAKE_RUNTIME_OUTPUT_DIRECTORY}" ./consumer)
endif()
