# The kernels behind launch.h.
logitd_layer(logitd_cuda_kernels .
  chains.cu edits.cu filter.cu filter_mask.cu grid.cc launch.cc sample_full.cu sample_plain.cu
  sample_untruncated.cu top_k_long.cu top_k_short.cu)
target_link_libraries(logitd_cuda_kernels PUBLIC logitd_call CUDA::cudart_static PRIVATE logitd_rules)
target_compile_options(logitd_cuda_kernels PRIVATE
  "$<$<COMPILE_LANGUAGE:CUDA>:--compress-mode=size;-Xcompiler=-Wall,-Wextra,-Wno-missing-field-initializers>")
