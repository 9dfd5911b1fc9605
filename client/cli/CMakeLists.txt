logitd_layer(logitd_cli .
  commands.cc health.cc input.cc load.cc load_report.cc npy.cc parameters.cc print.cc sender.cc
  smoke.cc workload.cc)
target_link_libraries(logitd_cli
  PUBLIC logitd_api logitd_client logitd_wire
  PRIVATE logitd_cpu logitd_health_proto absl::str_format)

add_executable(logitctl main.cc)
target_link_libraries(logitctl PRIVATE logitd_cli logitd_flags)

install(TARGETS logitctl COMPONENT service)
