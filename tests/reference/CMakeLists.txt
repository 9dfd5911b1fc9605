logitd_layer(logitd_reference . distribution.cc check.cc check_top_k.cc)
target_link_libraries(logitd_reference PUBLIC logitd_cases PRIVATE logitd_rules)
