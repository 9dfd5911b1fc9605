find_package(absl REQUIRED GLOBAL)

# The plain structs alone, which device code can include.
logitd_layer(logitd_call .)

add_library(logitd_api STATIC backend.cc explain.cc row_check.cc staging.cc validate.cc)
target_link_libraries(logitd_api
  PUBLIC logitd_call absl::status absl::statusor
  PRIVATE logitd_rules absl::strings)
