if(LOGITD_HAS_CUDA)
  logitd_layer(logitd_cuda . backend.cc enqueue.cc lane.cc)
  include(kernels.cmake)
  # The static runtime loads the driver on first use, so programs start where there is none.
  target_link_libraries(logitd_cuda PRIVATE logitd_cuda_kernels CUDA::cudart_static absl::strings)
else()
  logitd_layer(logitd_cuda . no_cuda.cc)
endif()
target_link_libraries(logitd_cuda PUBLIC logitd_api)
