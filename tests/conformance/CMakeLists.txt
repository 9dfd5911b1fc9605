logitd_layer(logitd_conformance_headers .)

# The suite apart from any CUDA back end, which the executable supplies.
add_library(logitd_conformance OBJECT
  suite.cc sample_test.cc invalid_test.cc seed_test.cc details_test.cc filter_test.cc top_k_test.cc
  verify_test.cc property_test.cc distribution_test.cc close_calls_test.cc sparse_test.cc
  uniform_batch_test.cc)
# Most of a test file's compile time goes to GoogleTest's headers.
set_target_properties(logitd_conformance PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 5)
target_link_libraries(logitd_conformance
  PUBLIC logitd_conformance_headers logitd_reference logitd_rules logitd_cpu hwy::hwy GTest::gtest)
target_include_directories(logitd_conformance
  PRIVATE $<TARGET_PROPERTY:logitd_cuda,INTERFACE_INCLUDE_DIRECTORIES>)
target_compile_options(logitd_conformance PRIVATE -O1)

add_executable(conformance_test)
target_link_libraries(conformance_test PRIVATE logitd_conformance logitd_cuda GTest::gtest_main)
gtest_discover_tests(conformance_test DISCOVERY_MODE PRE_TEST NO_PRETTY_VALUES)
