logitd_layer(logitd_abi_header .)

# liblogitd: the C interface and nothing else, so that it cannot clash with the abseil or the CUDA
# runtime of the program that loads it.
add_library(logitd_kernels SHARED logitd.cc)
add_library(logitd::kernels ALIAS logitd_kernels)
target_compile_definitions(logitd_kernels PRIVATE LOGITD_VERSION="${PROJECT_VERSION}")
target_link_libraries(logitd_kernels
  PUBLIC "$<BUILD_INTERFACE:logitd_abi_header>" "$<BUILD_INTERFACE:logitd_call>"
  PRIVATE logitd_cpu logitd_cuda)
target_include_directories(logitd_kernels INTERFACE "$<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>")
target_link_options(logitd_kernels PRIVATE
  "LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map")
# The calls are plain structs, so until 1.0 each minor version is a new ABI.
set_target_properties(logitd_kernels PROPERTIES
  OUTPUT_NAME logitd
  EXPORT_NAME kernels
  VERSION ${PROJECT_VERSION}
  SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR}
  LINK_DEPENDS "${CMAKE_CURRENT_SOURCE_DIR}/exports.map")

logitd_install_component(kernels TARGETS logitd_kernels HEADERS kernels/api/call.h)
install(FILES logitd.h DESTINATION "${CMAKE_INSTALL_INCLUDEDIR}/logitd" COMPONENT kernels)
