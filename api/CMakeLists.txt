add_library(api SHARED graph.cpp megaloom.cpp)
target_include_directories(api PUBLIC $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include> $<INSTALL_INTERFACE:include>)
target_compile_features(api INTERFACE cxx_std_17)
target_link_libraries(api PRIVATE export nlohmann_json::nlohmann_json)
target_link_options(api PRIVATE LINKER:--exclude-libs,ALL)
set_target_properties(api PROPERTIES OUTPUT_NAME megaloom EXPORT_NAME Megaloom VERSION ${PROJECT_VERSION}
                                     SOVERSION ${PROJECT_VERSION_MAJOR} CXX_VISIBILITY_PRESET hidden
                                     VISIBILITY_INLINES_HIDDEN ON)
