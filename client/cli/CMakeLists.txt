logitd_layer(logitd_cli .
  commands.cc health.cc input.cc npy.cc parameters.cc print.cc smoke.cc)
target_link_libraries(logitd_cli
  PUBLIC logitd_client logitd_wire
  PRIVATE logitd_health_proto absl::str_format)

add_executable(logitctl main.cc)
target_compile_definitions(logitctl PRIVATE LOGITD_VERSION="${PROJECT_VERSION}")
target_link_libraries(logitctl PRIVATE logitd_cli absl::flags absl::flags_parse)

install(TARGETS logitctl COMPONENT service)
