cmake_minimum_required(VERSION 3.22)
project(Megaloom VERSION 0.2.0 LANGUAGES C CXX)

option(MEGALOOM_TESTS "Build the tests" ON)
option(MEGALOOM_GUI "Build the desktop workbench, which needs Qt 6" OFF)
option(MEGALOOM_SANITIZE "Run under AddressSanitizer and UndefinedBehaviorSanitizer, emulated kernels included" OFF)
option(MEGALOOM_WARNINGS_AS_ERRORS "Fail on a compiler warning" OFF)

# Where `chat` and `serve` find the Python package, from the folder above bin/.
set(MEGALOOM_PYTHON_FOLDER share/megaloom/python)

include(cmake/Settings.cmake)
include(cmake/Dependencies.cmake)
include(cmake/Component.cmake)

# A component sees its own headers and those of the components that it uses, and no others.
megaloom_component(manifest FOLDER manifest)
megaloom_component(core FOLDER core USES manifest fmt::fmt Threads::Threads PRIVATE Eigen3::Eigen ${MD_LIBRARY})
megaloom_component(runtime FOLDER runtime EXCEPT c/* USES manifest cuda_headers ${CMAKE_DL_LIBS}
                   PRIVATE nlohmann_json::nlohmann_json)
megaloom_component(emulator FOLDER emulator USES core runtime PRIVATE Boost::context)
megaloom_component(codegen FOLDER codegen USES core PRIVATE nvrtc)
megaloom_component(workloads FOLDER workloads USES core runtime PRIVATE nlohmann_json::nlohmann_json)
megaloom_component(validate FOLDER validate USES workloads codegen emulator)
megaloom_component(trace FOLDER profiler/trace USES core PRIVATE nlohmann_json::nlohmann_json zstd)
megaloom_component(timeline FOLDER profiler/timeline USES trace)
megaloom_component(capture FOLDER profiler/capture USES validate trace PRIVATE cupti_headers)
megaloom_component(simulator FOLDER profiler/simulator USES trace PRIVATE codegen runtime nlohmann_json::nlohmann_json)
megaloom_component(measure FOLDER profiler/measure USES capture simulator PRIVATE Eigen3::Eigen)
megaloom_component(db FOLDER db EXCEPT studies/* USES core
                   PRIVATE SQLite::SQLite3 Eigen3::Eigen nlohmann_json::nlohmann_json)
megaloom_component(studies FOLDER db/studies USES db measure)
megaloom_component(tuner FOLDER tuner USES studies PRIVATE Eigen3::Eigen nlohmann_json::nlohmann_json)
megaloom_component(export FOLDER export EXCEPT self_test/* USES studies PRIVATE nlohmann_json::nlohmann_json)
megaloom_component(remote FOLDER remote USES db trace PRIVATE nlohmann_json::nlohmann_json)
megaloom_component(cli FOLDER cli EXCEPT main.cpp USES tuner export remote
                   PRIVATE CLI11::CLI11 nlohmann_json::nlohmann_json)

set_property(SOURCE core/version.cpp PROPERTY COMPILE_DEFINITIONS MEGALOOM_VERSION="${PROJECT_VERSION}")
set_property(SOURCE cli/python.cpp PROPERTY COMPILE_DEFINITIONS MEGALOOM_PYTHON_FOLDER="${MEGALOOM_PYTHON_FOLDER}")
# Their inner loops are most of the time of the reference and of the emulator.
set_property(SOURCE core/reference/weight_source.cpp emulator/tensor_core.cpp PROPERTY COMPILE_OPTIONS -O3)

file(GLOB_RECURSE device_sources RELATIVE ${PROJECT_SOURCE_DIR} CONFIGURE_DEPENDS codegen/device/*.cuh)
# Whole folders, so that a new file that decides a kernel, its launch or its predicted time cannot be forgotten.
file(GLOB_RECURSE generator_sources RELATIVE ${PROJECT_SOURCE_DIR} CONFIGURE_DEPENDS core/*.h core/*.cpp codegen/*.h
     codegen/*.cpp manifest/* runtime/device/* runtime/kernel/* profiler/simulator/*)
megaloom_embed(codegen HEADER codegen/embedded.h FUNCTION embedded_files FINGERPRINTED ${generator_sources}
               FILES ${device_sources} manifest/abi.h manifest/serving_abi.h manifest/weight_format.h
                     manifest/numbers.h manifest/stored_weight.h emulator/machine.h emulator/primitives.h)
file(GLOB_RECURSE bundled_sources RELATIVE ${PROJECT_SOURCE_DIR} CONFIGURE_DEPENDS manifest/* runtime/*.h runtime/*.cpp
     export/self_test/* export/templates/*.in export/templates/*.py)
list(FILTER bundled_sources EXCLUDE REGEX no_linked_package)
megaloom_embed(export HEADER export/sources.h FUNCTION bundle_sources FILES ${bundled_sources})
file(GLOB_RECURSE json_headers RELATIVE ${JSON_INCLUDE_DIR} ${JSON_INCLUDE_DIR}/nlohmann/*.hpp)
megaloom_embed(export HEADER export/sources.h FUNCTION json_headers FOLDER ${JSON_INCLUDE_DIR} FILES ${json_headers})

# Bundles compile these themselves. Here they are built only to be checked.
add_library(self_tests OBJECT export/self_test/decoder.cpp export/self_test/program.cpp)
target_link_libraries(self_tests PRIVATE export)
# A bundle compiles each file alone, so none of these may lean on another's includes.
set_target_properties(manifest runtime self_tests PROPERTIES UNITY_BUILD OFF)

add_executable(megaloom cli/main.cpp)
target_link_libraries(megaloom PRIVATE cli)

add_subdirectory(api)
add_subdirectory(python)
if(MEGALOOM_GUI)
  add_subdirectory(gui)
endif()
if(SKBUILD)
  include(packaging/Wheel.cmake)
else()
  include(packaging/Install.cmake)
endif()
if(MEGALOOM_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
