find_package(Qt6 6.2 REQUIRED COMPONENTS Widgets Svg)

megaloom_component(gui FOLDER gui EXCEPT main.cpp USES timeline db Qt6::Widgets PRIVATE workloads Qt6::Svg)
file(GLOB_RECURSE headers CONFIGURE_DEPENDS *.h)
target_sources(gui PRIVATE ${headers})
target_compile_definitions(gui PUBLIC QT_NO_KEYWORDS)
set_target_properties(gui PROPERTIES AUTOMOC ON)
qt_add_resources(gui sample PREFIX / BASE ${PROJECT_SOURCE_DIR}/docs FILES ${PROJECT_SOURCE_DIR}/docs/sample.trace)
qt_add_resources(gui icon PREFIX / BASE ${PROJECT_SOURCE_DIR}/packaging FILES ${PROJECT_SOURCE_DIR}/packaging/megaloom.svg)

add_executable(megaloom-gui main.cpp)
target_link_libraries(megaloom-gui PRIVATE gui)
add_dependencies(megaloom-gui megaloom)
