find_package(spdlog REQUIRED GLOBAL)
find_package(Threads REQUIRED)

logitd_layer(logitd_engine engine engine.cc)
target_link_libraries(logitd_engine
  PUBLIC logitd_api absl::strings absl::time Threads::Threads)

logitd_layer(logitd_rpc rpc dispatch.cc outputs.cc reactors.cc reply.cc service.cc strict.cc)
target_link_libraries(logitd_rpc PUBLIC logitd_engine logitd_wire)

logitd_layer(logitd_app app address.cc devices.cc server.cc)
target_compile_definitions(logitd_app PRIVATE LOGITD_VERSION="${PROJECT_VERSION}")
target_link_libraries(logitd_app
  PUBLIC logitd_rpc
  PRIVATE logitd_cpu logitd_cuda logitd_health_proto gRPC::grpc++_reflection spdlog::spdlog)

add_executable(logitd main.cc)
target_compile_definitions(logitd PRIVATE LOGITD_VERSION="${PROJECT_VERSION}")
target_link_libraries(logitd PRIVATE logitd_app absl::flags absl::flags_parse spdlog::spdlog)

install(TARGETS logitd COMPONENT service)
