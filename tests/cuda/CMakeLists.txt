if(NOT LOGITD_HAS_CUDA)
  return()
endif()

logitd_layer(logitd_device_cases . device.cc)
target_link_libraries(logitd_device_cases
  PUBLIC logitd_cases logitd_cuda logitd_cuda_kernels)

add_executable(cuda_test agreement_test.cc launch_test.cc paths_test.cc)
target_link_libraries(cuda_test PRIVATE logitd_device_cases GTest::gtest_main)
target_compile_options(cuda_test PRIVATE -O1)
gtest_discover_tests(cuda_test DISCOVERY_MODE PRE_TEST)
