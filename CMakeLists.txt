cmake_minimum_required(VERSION 3.22)
project(Megaloom VERSION 0.1.0 LANGUAGES CXX)

option(MEGALOOM_TESTS "Build the tests" ON)
option(MEGALOOM_GUI "Build the desktop workbench, which needs Qt 6" OFF)
option(MEGALOOM_SANITIZE "Run under AddressSanitizer and UndefinedBehaviorSanitizer, emulated kernels included" OFF)
option(MEGALOOM_WARNINGS_AS_ERRORS "Fail on a compiler warning" OFF)

include(cmake/Settings.cmake)
include(cmake/Dependencies.cmake)
include(cmake/Component.cmake)

# A component sees its own headers and those of the components that it uses, and no others.
megaloom_component(core FOLDER core USES fmt::fmt Threads::Threads PRIVATE Eigen3::Eigen ${MD_LIBRARY})
megaloom_component(workloads FOLDER workloads USES core PRIVATE launcher nlohmann_json::nlohmann_json)
megaloom_component(launcher FOLDER runtime/launcher USES cuda_headers ${CMAKE_DL_LIBS})
# Bundles compile this themselves. Here it is built only to be checked.
megaloom_component(bundle FOLDER runtime/bundle USES launcher)
megaloom_component(codegen FOLDER codegen USES core launcher PRIVATE nvrtc)
megaloom_component(runtime FOLDER runtime EXCEPT launcher/* bundle/* USES core launcher PRIVATE Boost::context)
megaloom_component(trace FOLDER profiler/trace USES core PRIVATE nlohmann_json::nlohmann_json zstd)
megaloom_component(timeline FOLDER profiler/timeline USES trace)
megaloom_component(capture FOLDER profiler/capture USES runtime trace PRIVATE cupti_headers)
megaloom_component(db FOLDER db USES core PRIVATE SQLite::SQLite3 nlohmann_json::nlohmann_json)
megaloom_component(tuner FOLDER tuner USES workloads codegen capture db PRIVATE Eigen3::Eigen nlohmann_json::nlohmann_json)
megaloom_component(cli FOLDER cli EXCEPT main.cpp USES tuner PRIVATE CLI11::CLI11 nlohmann_json::nlohmann_json)

# These need what an export generates, so nothing may link them by accident.
set_property(SOURCE runtime/bundle/api.cpp runtime/bundle/self_tests/decoder.cpp runtime/bundle/self_tests/program.cpp
             PROPERTY SKIP_UNITY_BUILD_INCLUSION ON)
set_property(SOURCE core/version.cpp PROPERTY COMPILE_DEFINITIONS MEGALOOM_VERSION="${PROJECT_VERSION}")
# Their inner loops are most of the time of the reference and of the emulator.
set_property(SOURCE core/reference/weight_source.cpp runtime/emulator/tensor_core.cpp PROPERTY COMPILE_OPTIONS -O3)

file(GLOB_RECURSE device_sources RELATIVE ${PROJECT_SOURCE_DIR} CONFIGURE_DEPENDS codegen/device/*.cuh)
file(GLOB generator_sources RELATIVE ${PROJECT_SOURCE_DIR} core/compile.cpp core/ops/* core/passes/* codegen/emit.cpp
     codegen/manifest.cpp codegen/task_tables.cpp core/ir/routing.cpp tuner/simulator.cpp tuner/simulated_queues.cpp tuner/calibration.cpp)
megaloom_embed(codegen HEADER codegen/embedded.h FUNCTION embedded_files
               FINGERPRINTED ${generator_sources} FILES ${device_sources} runtime/launcher/abi.h
               runtime/launcher/serving_abi.h runtime/emulator/machine.h runtime/emulator/primitives.h)
file(GLOB bundled_sources RELATIVE ${PROJECT_SOURCE_DIR} CONFIGURE_DEPENDS runtime/launcher/* runtime/bundle/*.h
     runtime/bundle/*.cpp runtime/bundle/self_tests/* tuner/export/templates/*.in tuner/export/templates/*.py)
megaloom_embed(tuner HEADER tuner/export/sources.h FUNCTION bundle_sources FILES ${bundled_sources})

add_executable(megaloom cli/main.cpp)
target_link_libraries(megaloom PRIVATE cli)

add_subdirectory(api)
if(MEGALOOM_GUI)
  add_subdirectory(gui)
endif()
include(packaging/Install.cmake)
if(MEGALOOM_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
