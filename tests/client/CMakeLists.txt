add_executable(client_test buffer_test.cc client_test.cc npy_test.cc region_test.cc split_test.cc)
target_link_libraries(client_test PRIVATE logitd_cli logitd_server_testing GTest::gtest_main)
gtest_discover_tests(client_test PROPERTIES TIMEOUT 300)

# Runs the logitd and logitctl that lie beside it.
add_executable(cli_test cli_test.cc process.cc)
target_link_libraries(cli_test PRIVATE logitd_cli logitd_server_testing GTest::gtest_main)
add_dependencies(cli_test logitd logitctl)
gtest_discover_tests(cli_test PROPERTIES TIMEOUT 300)
