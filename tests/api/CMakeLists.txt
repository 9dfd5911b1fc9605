add_executable(api_test cpu_test.cc staging_test.cc validate_test.cc)
target_link_libraries(api_test PRIVATE logitd_cases logitd_cpu GTest::gtest_main Threads::Threads)
target_compile_options(api_test PRIVATE -O1)
gtest_discover_tests(api_test DISCOVERY_MODE PRE_TEST)
