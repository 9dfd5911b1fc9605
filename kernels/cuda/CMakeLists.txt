logitd_layer(logitd_cuda . no_cuda.cc)
target_link_libraries(logitd_cuda PUBLIC logitd_api)
