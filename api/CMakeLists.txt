add_library(api SHARED graph.cpp megaloom.cpp)
target_include_directories(api PUBLIC $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include> $<INSTALL_INTERFACE:include>)
target_compile_features(api INTERFACE cxx_std_17)
target_link_libraries(api PRIVATE export nlohmann_json::nlohmann_json)
target_link_options(api PRIVATE LINKER:--exclude-libs,ALL)
set_target_properties(api PROPERTIES OUTPUT_NAME megaloom EXPORT_NAME Megaloom)

# A bundle's C interface with no kernels linked in. It opens any bundle's, and needs only the driver.
file(GLOB sources CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/runtime/c/*.cpp)
add_library(c_interface OBJECT ${sources})
target_link_libraries(c_interface PRIVATE runtime nlohmann_json::nlohmann_json)
set_target_properties(c_interface PROPERTIES UNITY_BUILD OFF)  # as in a bundle
configure_file(${PROJECT_SOURCE_DIR}/runtime/c/api.h include/megaloom/runtime.h COPYONLY)
add_library(runtime_api SHARED)
target_include_directories(runtime_api INTERFACE $<BUILD_INTERFACE:${CMAKE_CURRENT_BINARY_DIR}/include>
                                                 $<INSTALL_INTERFACE:include>)
target_link_libraries(runtime_api PRIVATE c_interface)
target_link_options(runtime_api PRIVATE LINKER:--exclude-libs,ALL)
set_target_properties(runtime_api PROPERTIES OUTPUT_NAME megaloom-runtime EXPORT_NAME Runtime)

set_target_properties(api runtime_api PROPERTIES VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR})
set_target_properties(api c_interface PROPERTIES CXX_VISIBILITY_PRESET hidden VISIBILITY_INLINES_HIDDEN ON)
