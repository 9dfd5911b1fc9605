# Debian's protobuf has no CMake config, and newer ones need theirs to link abseil.
find_package(Protobuf CONFIG QUIET GLOBAL)
if(NOT Protobuf_FOUND)
  find_package(Protobuf MODULE REQUIRED GLOBAL)
endif()
find_package(gRPC CONFIG REQUIRED GLOBAL)
find_path(GRPC_PROTO_DIR grpc/health/v1/health.proto PATH_SUFFIXES share/grpc-proto REQUIRED
  DOC "Where gRPC's own .proto files are (Debian: grpc-proto)")

set(generated "${CMAKE_CURRENT_BINARY_DIR}/generated")
file(MAKE_DIRECTORY "${generated}")

# Adds to <target> what protoc's <generator> (cpp or grpc) makes of <root>/<name>.proto.
function(logitd_generate target generator root)
  set(suffix_cpp pb)
  set(suffix_grpc grpc.pb)
  list(TRANSFORM ARGN REPLACE "(.+)" "${root}/\\1.proto" OUTPUT_VARIABLE protos)
  set(outputs)
  foreach(name IN LISTS ARGN)
    set(stem "${generated}/${name}.${suffix_${generator}}")
    list(APPEND outputs "${stem}.cc" "${stem}.h")
  endforeach()
  add_custom_command(OUTPUT ${outputs} DEPENDS ${protos} VERBATIM
    COMMAND protobuf::protoc "-I${root}" "--${generator}_out=${generated}"
            "--plugin=protoc-gen-grpc=$<TARGET_FILE:gRPC::grpc_cpp_plugin>" ${protos})
  target_sources(${target} PRIVATE ${outputs})
  target_include_directories(${target} SYSTEM PUBLIC "$<BUILD_INTERFACE:${generated}>")
  target_link_libraries(${target} PUBLIC protobuf::libprotobuf)
endfunction()

add_library(logitd_proto STATIC)
logitd_generate(logitd_proto cpp "${CMAKE_CURRENT_SOURCE_DIR}"
  logitd/v1/tensor logitd/v1/parameters logitd/v1/results logitd/v1/sampler)
logitd_generate(logitd_proto grpc "${CMAKE_CURRENT_SOURCE_DIR}" logitd/v1/sampler)
target_include_directories(logitd_proto INTERFACE "$<INSTALL_INTERFACE:include>")
target_link_libraries(logitd_proto PUBLIC gRPC::grpc++)

# Apart from logitd_proto, since a program that links two copies of a .proto aborts as it starts.
add_library(logitd_health_proto STATIC)
logitd_generate(logitd_health_proto cpp "${GRPC_PROTO_DIR}" grpc/health/v1/health)

logitd_layer(logitd_wire wire decode.cc demand.cc fields.cc inline.cc tensor.cc)
target_link_libraries(logitd_wire
  PUBLIC logitd_proto absl::status absl::statusor absl::strings absl::str_format
         "$<BUILD_INTERFACE:logitd_call>" "$<BUILD_INTERFACE:logitd_rules>")

logitd_layer(logitd_flags flags)
target_compile_definitions(logitd_flags INTERFACE LOGITD_VERSION="${PROJECT_VERSION}")
target_link_libraries(logitd_flags INTERFACE absl::flags absl::flags_parse)

# What both ends of a region's connection need. The GPU's driver is loaded only when it is used.
logitd_layer(logitd_local local host_memory.cc socket.cc)
target_link_libraries(logitd_local
  PUBLIC protobuf::libprotobuf absl::status absl::statusor absl::strings absl::time
  PRIVATE ${CMAKE_DL_LIBS})
if(LOGITD_HAS_CUDA)
  target_sources(logitd_local PRIVATE local/gpu.cc)
  target_include_directories(logitd_local SYSTEM PRIVATE ${CUDAToolkit_INCLUDE_DIRS})
else()
  target_sources(logitd_local PRIVATE local/no_gpu.cc)
endif()
