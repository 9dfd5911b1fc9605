# A project of its own that knows only the installed package.
cmake_minimum_required(VERSION 3.25)
project(uses_logitd_client LANGUAGES C CXX)

find_package(logitd 0.1 REQUIRED COMPONENTS client)
add_executable(consumer main.cc)
target_link_libraries(consumer PRIVATE logitd::client)
