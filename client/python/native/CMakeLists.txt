# The extension behind logitd.Local. From Python 3.12 on, one build serves every later version.
find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module
  OPTIONAL_COMPONENTS Development.SABIModule)
execute_process(COMMAND "${Python_EXECUTABLE}" -m nanobind --cmake_dir
  OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
find_package(nanobind CONFIG REQUIRED)

logitd_layer(logitd_native_headers .)
nanobind_add_module(logitd_native STABLE_ABI NB_STATIC NOMINSIZE NB_SUPPRESS_WARNINGS
  fields.cc module.cc program.cc)
target_link_libraries(logitd_native PRIVATE logitd_native_headers logitd_cpu logitd_rules)
target_compile_definitions(logitd_native PRIVATE
  LOGITD_VERSION="${PROJECT_VERSION}" LOGITD_HAS_CUDA=$<BOOL:${LOGITD_HAS_CUDA}>)
if(LOGITD_HAS_CUDA)
  target_link_libraries(logitd_native PRIVATE logitd_cuda_kernels CUDA::cudart_static)
endif()
# Keeps this copy of the kernels and of the CUDA runtime apart from any other in the process.
target_link_options(logitd_native PRIVATE "LINKER:--exclude-libs,ALL")

# Lays the whole package out in <build>/python, for use through PYTHONPATH.
set(package "${PROJECT_BINARY_DIR}/python/logitd")
set_target_properties(logitd_native PROPERTIES
  OUTPUT_NAME _native LIBRARY_OUTPUT_DIRECTORY "${package}")
file(MAKE_DIRECTORY "${package}")
file(GLOB entries CONFIGURE_DEPENDS ../src/logitd/*.py ../src/logitd/py.typed ../src/logitd/v1)
foreach(entry IN LISTS entries)
  cmake_path(GET entry FILENAME name)
  file(CREATE_LINK "${entry}" "${package}/${name}" SYMBOLIC)
endforeach()
