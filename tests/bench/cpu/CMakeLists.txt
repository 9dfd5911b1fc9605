# To time llama.cpp beside logitd:
#   micromamba create -y -p build/llama -c conda-forge 'llama.cpp=*=cpu*'
#   cmake -B build -DLOGITD_LLAMA_DIR=$PWD/build/llama
set(LOGITD_LLAMA_DIR "" CACHE PATH "Where llama.cpp is installed, for the CPU benchmark")

logitd_layer(logitd_cpu_bench_headers .)
add_executable(logitd_cpu_bench main.cc floor.cc)
target_link_libraries(logitd_cpu_bench PRIVATE
  logitd_cpu_bench_headers logitd_bench_inputs logitd_reference logitd_cpu logitd_rules
  absl::flags absl::flags_parse hwy::hwy)
# Left to chance, where a short loop falls in memory changes its time by half.
set_source_files_properties(floor.cc llama_peer.cc PROPERTIES
  COMPILE_OPTIONS "-O3;-funroll-loops;-falign-loops=64")

if(LOGITD_LLAMA_DIR)
  target_sources(logitd_cpu_bench PRIVATE llama_peer.cc)
  # Searched last, since the prefix holds other libraries' headers too.
  target_compile_options(logitd_cpu_bench PRIVATE "-idirafter${LOGITD_LLAMA_DIR}/include")
  target_link_libraries(logitd_cpu_bench PRIVATE "${LOGITD_LLAMA_DIR}/lib/libllama.so")
  target_link_options(logitd_cpu_bench PRIVATE "LINKER:--allow-shlib-undefined")
else()
  target_sources(logitd_cpu_bench PRIVATE no_llama_peer.cc)
endif()
