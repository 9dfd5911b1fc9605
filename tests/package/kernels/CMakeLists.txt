# A project of its own, in C, that knows only the installed package.
cmake_minimum_required(VERSION 3.25)
project(uses_logitd_kernels LANGUAGES C)

find_package(logitd 0.1 REQUIRED)
add_executable(consumer main.c)
target_compile_options(consumer PRIVATE -std=c99 -pedantic -Wall -Wextra -Werror)
target_link_libraries(consumer PRIVATE logitd::kernels)
