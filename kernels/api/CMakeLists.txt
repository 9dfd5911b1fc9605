find_package(absl REQUIRED GLOBAL)

# The plain structs alone, which device code can include.
logitd_layer(logitd_call .)

add_library(logitd_api INTERFACE)
target_link_libraries(logitd_api INTERFACE logitd_call absl::status absl::statusor)
