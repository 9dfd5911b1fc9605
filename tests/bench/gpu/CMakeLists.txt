logitd_layer(logitd_gpu_bench_core . benchmark.cc floor.cu report.cc timer.cc)
target_link_libraries(logitd_gpu_bench_core PUBLIC logitd_bench_inputs logitd_device_cases)

add_executable(logitd_gpu_bench main.cc)
target_link_libraries(logitd_gpu_bench PRIVATE logitd_gpu_bench_core absl::flags absl::flags_parse)

# Loaded by tests/bench/peers. It keeps its CUDA runtime apart from PyTorch's, and finds its
# libraries, and theirs, in its own folder.
add_library(logitd_gpu_bench_library MODULE library.cc)
target_link_libraries(logitd_gpu_bench_library PRIVATE logitd_gpu_bench_core)
target_link_options(logitd_gpu_bench_library PRIVATE
  "LINKER:--exclude-libs,ALL" "LINKER:--disable-new-dtags")
set_target_properties(logitd_gpu_bench_library PROPERTIES
  BUILD_RPATH "$ORIGIN" LIBRARY_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/lib")
