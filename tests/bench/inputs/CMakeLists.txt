logitd_layer(logitd_bench_inputs . modes.cc pool.cc)
target_link_libraries(logitd_bench_inputs PUBLIC logitd_cases)
