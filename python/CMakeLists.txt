# The package is laid out in the build folder as it is when installed: its library lies among links to its sources.
set(package ${PROJECT_BINARY_DIR}/${MEGALOOM_PYTHON_FOLDER}/megaloom)
file(MAKE_DIRECTORY ${package})
file(GLOB entries RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}/megaloom CONFIGURE_DEPENDS megaloom/[a-z]* megaloom/*.py)
foreach(entry ${entries})
  file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR}/megaloom/${entry} ${package}/${entry} SYMBOLIC)
endforeach()

add_library(python_engine MODULE native/interface.cpp native/open.cpp native/program.cpp native/pump.cpp)
target_link_libraries(python_engine PRIVATE cli c_interface nlohmann_json::nlohmann_json)
target_link_options(python_engine PRIVATE LINKER:--exclude-libs,ALL LINKER:--no-undefined)
set_target_properties(python_engine PROPERTIES OUTPUT_NAME engine LIBRARY_OUTPUT_DIRECTORY ${package}
                                               CXX_VISIBILITY_PRESET hidden VISIBILITY_INLINES_HIDDEN ON)
add_dependencies(megaloom python_engine)
