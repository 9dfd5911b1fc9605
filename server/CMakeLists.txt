find_package(spdlog REQUIRED GLOBAL)
find_package(Threads REQUIRED)
find_package(prometheus-cpp CONFIG REQUIRED GLOBAL)
find_package(civetweb CONFIG REQUIRED GLOBAL)

logitd_layer(logitd_admission admission admission.cc memory_guard.cc watchdog.cc)
target_link_libraries(logitd_admission
  PUBLIC absl::statusor absl::strings absl::time Threads::Threads)
# gRPC reads on any of dozens of threads. glibc's malloc keeps the peak of each in a heap of its own,
# or with one heap makes them wait for its lock. tcmalloc shares large blocks and caches small ones.
if(NOT LOGITD_SANITIZE)
  find_package(PkgConfig REQUIRED)
  pkg_check_modules(tcmalloc REQUIRED IMPORTED_TARGET GLOBAL libtcmalloc_minimal)
  target_link_libraries(logitd_admission PRIVATE PkgConfig::tcmalloc)
  target_compile_definitions(logitd_admission PRIVATE LOGITD_TCMALLOC)
endif()

logitd_layer(logitd_metrics telemetry metrics.cc)
target_link_libraries(logitd_metrics
  PUBLIC absl::span absl::status absl::time PRIVATE prometheus-cpp::core)

# CivetWeb is prometheus-cpp's own HTTP server, used directly so that the probes can share its port.
logitd_layer(logitd_telemetry telemetry admin.cc logs.cc)
target_link_libraries(logitd_telemetry
  PUBLIC logitd_metrics absl::statusor
  PRIVATE civetweb::civetweb gRPC::gpr protobuf::libprotobuf spdlog::spdlog)

logitd_layer(logitd_engine engine engine.cc fusion.cc)
target_link_libraries(logitd_engine
  PUBLIC logitd_admission logitd_api absl::strings absl::time Threads::Threads
  PRIVATE logitd_rules absl::inlined_vector)

logitd_layer(logitd_rpc rpc
  dispatch.cc heartbeat.cc incoming.cc outputs.cc reactors.cc reply.cc service.cc strict.cc)
target_link_libraries(logitd_rpc PUBLIC logitd_engine logitd_metrics logitd_wire)

logitd_layer(logitd_regions regions listener.cc session.cc)
target_link_libraries(logitd_regions PUBLIC logitd_local logitd_rpc)

logitd_layer(logitd_app app address.cc credentials.cc devices.cc options.cc server.cc warm_up.cc)
target_compile_definitions(logitd_app PRIVATE LOGITD_VERSION="${PROJECT_VERSION}")
target_link_libraries(logitd_app
  PUBLIC logitd_admission logitd_regions logitd_rpc logitd_telemetry
  PRIVATE logitd_cpu logitd_cuda logitd_health_proto gRPC::grpc++_reflection spdlog::spdlog)

add_executable(logitd main.cc)
target_link_libraries(logitd PRIVATE logitd_app logitd_flags spdlog::spdlog)

install(TARGETS logitd COMPONENT service)
