# What the installed logitd::client links. Debian's protobuf has no CMake config.
find_package(Protobuf CONFIG QUIET)
if(NOT Protobuf_FOUND)
  find_dependency(Protobuf MODULE)
endif()
find_dependency(absl CONFIG)
find_dependency(gRPC CONFIG)
