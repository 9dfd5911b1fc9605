logitd_layer(logitd_client .
  channel.cc client.cc cut.cc inline_path.cc merge.cc region.cc row_errors.cc split.cc)
add_library(logitd::client ALIAS logitd_client)
target_include_directories(logitd_client
  PUBLIC "$<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>")
target_compile_features(logitd_client PUBLIC cxx_std_20)
target_link_libraries(logitd_client
  PUBLIC logitd_proto absl::cord absl::span absl::status absl::statusor absl::time
  PRIVATE logitd_local logitd_wire)

set_target_properties(logitd_client PROPERTIES EXPORT_NAME client)
set_target_properties(logitd_local PROPERTIES EXPORT_NAME local)
set_target_properties(logitd_proto PROPERTIES EXPORT_NAME proto)
set_target_properties(logitd_wire PROPERTIES EXPORT_NAME wire)
logitd_install_component(client TARGETS logitd_client logitd_local logitd_proto logitd_wire
                         DEPENDENCIES dependencies.cmake)
install(DIRECTORY include/logitd "${PROJECT_BINARY_DIR}/proto/generated/logitd" TYPE INCLUDE
        COMPONENT client FILES_MATCHING PATTERN "*.h")
