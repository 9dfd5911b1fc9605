logitd_layer(logitd_fake_backend support)
target_link_libraries(logitd_fake_backend INTERFACE logitd_api logitd_cpu)

logitd_layer(logitd_server_testing support test_server.cc)
target_link_libraries(logitd_server_testing
  PUBLIC logitd_app logitd_fake_backend GTest::gmock
  PRIVATE spdlog::spdlog)

# Without gRPC, so that it can run under ThreadSanitizer.
add_executable(engine_test engine_test.cc scheduling_test.cc)
target_link_libraries(engine_test
  PRIVATE logitd_cases logitd_engine logitd_fake_backend GTest::gtest_main)
gtest_discover_tests(engine_test PROPERTIES TIMEOUT 120)

add_executable(server_test inline_test.cc request_test.cc serving_test.cc)
target_link_libraries(server_test PRIVATE logitd_server_testing GTest::gtest_main)
gtest_discover_tests(server_test PROPERTIES TIMEOUT 300)
