logitd_layer(logitd_cases . matrix.cc rows.cc packed.cc unpack.cc random_batch.cc compare.cc run.cc)
target_link_libraries(logitd_cases
  PUBLIC logitd_api absl::strings absl::str_format Threads::Threads
  PRIVATE logitd_cpu)
