# Without gRPC, so that it can run under ThreadSanitizer.
add_executable(admission_test admission_test.cc memory_guard_test.cc)
target_link_libraries(admission_test PRIVATE logitd_admission GTest::gtest_main)
gtest_discover_tests(admission_test PROPERTIES TIMEOUT 60)

add_executable(gated_server gated_server.cc)
target_link_libraries(gated_server PRIVATE logitd_app logitd_fake_backend absl::flags_parse)

# Runs the logitd and gated_server that lie beside it.
add_executable(ops_test ops_test.cc ../client/process.cc)
target_include_directories(ops_test PRIVATE ../client)
target_link_libraries(ops_test PRIVATE logitd_client logitd_server_testing GTest::gtest_main)
add_dependencies(ops_test logitd gated_server)
gtest_discover_tests(ops_test PROPERTIES TIMEOUT 300)
