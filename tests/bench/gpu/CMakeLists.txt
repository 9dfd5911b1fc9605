logitd_layer(logitd_gpu_bench_headers .)
add_executable(logitd_gpu_bench main.cc floor.cu report.cc timer.cc)
target_link_libraries(logitd_gpu_bench PRIVATE
  logitd_gpu_bench_headers logitd_bench_inputs logitd_device_cases absl::flags absl::flags_parse)
