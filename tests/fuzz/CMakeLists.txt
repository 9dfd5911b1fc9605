# logitd_fuzzer(<name> <source> <library>...)
#
# The program <name>_fuzzer and a short, seeded test of it, which starts from seeds/<name>. Without
# LOGITD_FUZZ the source is only compiled, so that it is still checked.
function(logitd_fuzzer name source)
  set(target ${name}_fuzzer)
  if(LOGITD_FUZZ)
    add_executable(${target} ${source})
    target_link_options(${target} PRIVATE -fsanitize=fuzzer)
    add_dependencies(fuzzers ${target})
    file(GLOB seeds "${CMAKE_CURRENT_SOURCE_DIR}/seeds/${name}/*")
    list(JOIN seeds "," seeds)
    add_test(NAME ${target}
      COMMAND ${target} -seed=1 -runs=300000 -max_total_time=20 "-seed_inputs=${seeds}")
  else()
    add_library(${target} OBJECT ${source})
  endif()
  target_link_libraries(${target} PRIVATE ${ARGN})
endfunction()

add_custom_target(fuzzers)

# With the reader's one file, which spares this build the rest of the client.
logitd_fuzzer(npy npy_fuzzer.cc logitd_wire)
target_sources(npy_fuzzer PRIVATE "${PROJECT_SOURCE_DIR}/client/cli/npy.cc")
target_include_directories(npy_fuzzer PRIVATE "${PROJECT_BINARY_DIR}/layers/logitd_cli")

logitd_fuzzer(control control_fuzzer.cc logitd_cpu logitd_regions)

logitd_layer(logitd_parse_check ../server/support)
logitd_fuzzer(inline inline_fuzzer.cc logitd_parse_check logitd_wire)
