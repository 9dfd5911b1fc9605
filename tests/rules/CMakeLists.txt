add_executable(rules_test noise_test.cc number_test.cc)
target_link_libraries(rules_test PRIVATE logitd_rules logitd_cases GTest::gtest_main)
target_compile_options(rules_test PRIVATE -O1)
gtest_discover_tests(rules_test DISCOVERY_MODE PRE_TEST)
