logitd_layer(logitd_reference . check.cc check_top_k.cc details.cc distribution.cc)
target_link_libraries(logitd_reference PUBLIC logitd_cases PRIVATE logitd_rules)

add_executable(reference_test check_test.cc)
target_link_libraries(reference_test PRIVATE logitd_reference GTest::gtest_main)
target_compile_options(reference_test PRIVATE -O1)
gtest_discover_tests(reference_test DISCOVERY_MODE PRE_TEST)
