add_subdirectory(cpu)
if(LOGITD_HAS_CUDA)
  add_subdirectory(gpu)
endif()
