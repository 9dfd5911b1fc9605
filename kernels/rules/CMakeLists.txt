logitd_layer(logitd_rules .)
target_link_libraries(logitd_rules INTERFACE logitd_call)
# A fused multiply-add that the compiler chose would round differently from one machine to the next.
target_compile_options(logitd_rules INTERFACE
  "$<$<COMPILE_LANGUAGE:CXX>:-ffp-contract=off;-fno-fast-math>"
  "$<$<COMPILE_LANGUAGE:CUDA>:--fmad=false;-Xcompiler=-ffp-contract=off>")
