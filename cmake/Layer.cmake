# logitd_layer(<target> <folder> [<source>...])
#
# A library made of one folder. Its headers are included by their path from the project's root, but
# only targets that link it can find them, so an include against the layers' direction fails.
function(logitd_layer target folder)
  cmake_path(ABSOLUTE_PATH folder NORMALIZE OUTPUT_VARIABLE source_dir)
  string(REGEX REPLACE "/$" "" source_dir "${source_dir}")
  cmake_path(RELATIVE_PATH source_dir BASE_DIRECTORY "${PROJECT_SOURCE_DIR}" OUTPUT_VARIABLE path)
  set(include_dir "${PROJECT_BINARY_DIR}/layers/${target}")
  cmake_path(GET path PARENT_PATH parent)
  file(MAKE_DIRECTORY "${include_dir}/${parent}")
  file(CREATE_LINK "${source_dir}" "${include_dir}/${path}" SYMBOLIC)

  if(ARGN)
    list(TRANSFORM ARGN PREPEND "${source_dir}/")
    add_library(${target} STATIC ${ARGN})
    target_include_directories(${target} PUBLIC "$<BUILD_INTERFACE:${include_dir}>")
  else()
    add_library(${target} INTERFACE)
    target_include_directories(${target} INTERFACE "$<BUILD_INTERFACE:${include_dir}>")
  endif()
endfunction()
