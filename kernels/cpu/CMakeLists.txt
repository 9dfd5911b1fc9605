find_package(hwy CONFIG REQUIRED GLOBAL)
find_package(Threads REQUIRED GLOBAL)

logitd_layer(logitd_cpu .
  backend.cc distribution.cc drawer.cc editor.cc loops.cc pool.cc reporter.cc row.cc selector.cc
  worker.cc)
target_link_libraries(logitd_cpu
  PUBLIC logitd_api
  PRIVATE logitd_rules absl::function_ref hwy::hwy hwy::hwy_contrib Threads::Threads)
# A short row takes a few hundred nanoseconds, so calls within a file must be open to inlining.
target_compile_options(logitd_cpu PRIVATE -fno-semantic-interposition)
# The loops over rules rely on the vectoriser. Nothing reads floating-point exception flags, and
# saying so lets it turn comparisons into selects; no result changes. As an option of the target it
# would come before the rules' -fno-fast-math, which undoes it.
set_source_files_properties(loops.cc PROPERTIES COMPILE_OPTIONS "-O3;-fno-trapping-math")
