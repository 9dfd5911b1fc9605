include(Install)

add_subdirectory(rules)
add_subdirectory(api)
add_subdirectory(cpu)
add_subdirectory(cuda)
add_subdirectory(abi)
