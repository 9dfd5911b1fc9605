logitd_layer(logitd_call_bench_headers .)
add_executable(logitd_call_bench gpu_floors.cc main.cc measure.cc network_floors.cc paths.cc)
target_link_libraries(logitd_call_bench PRIVATE
  logitd_call_bench_headers logitd_cli logitd_cuda logitd_gpu_bench_core logitd_local
  CUDA::cudart_static absl::flags absl::flags_parse)
add_dependencies(logitd_call_bench logitd)
