find_package(GTest REQUIRED)
find_package(rapidcheck REQUIRED)
include(GoogleTest)

# Stand-ins for the driver: one reports an older card, and the other runs kernels on the emulator.
foreach(kind ampere emulated)
  add_library(${kind}_driver SHARED mocks/${kind}_driver.cpp)
  target_link_libraries(${kind}_driver PRIVATE codegen runtime)
  target_link_options(${kind}_driver PRIVATE LINKER:--exclude-libs,ALL)
  set_target_properties(${kind}_driver PROPERTIES OUTPUT_NAME cuda SOVERSION 1
                                                  LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin/${kind})
endforeach()

file(GLOB sources CONFIGURE_DEPENDS support/*.cpp)
list(FILTER sources EXCLUDE REGEX "/main.cpp$")
add_library(test_support STATIC ${sources})
target_include_directories(test_support PUBLIC ${PROJECT_SOURCE_DIR})
target_compile_definitions(test_support PUBLIC MEGALOOM_FIXTURES="${CMAKE_CURRENT_SOURCE_DIR}/fixtures"
                                               MEGALOOM_CUDA_HEADERS="${NVRTC_INCLUDE_DIR}")
target_compile_options(test_support PUBLIC -O0)
target_link_libraries(test_support PUBLIC tuner timeline GTest::gmock rapidcheck nlohmann_json::nlohmann_json)

file(GLOB_RECURSE sources RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} CONFIGURE_DEPENDS *.cpp)
list(FILTER sources EXCLUDE REGEX "^(mocks|benchmarks|support|gui|fuzz)/")
add_executable(megaloom-tests support/main.cpp ${sources})
set_property(SOURCE device/library_test.cpp PROPERTY COMPILE_OPTIONS -fno-strict-aliasing)
target_link_libraries(megaloom-tests PRIVATE test_support)
add_dependencies(megaloom-tests megaloom api ampere_driver emulated_driver)
gtest_discover_tests(megaloom-tests DISCOVERY_MODE PRE_TEST NO_PRETTY_VALUES TEST_FILTER -Slurm.*)
add_test(NAME Slurm COMMAND ${PROJECT_SOURCE_DIR}/scripts/with-slurm $<TARGET_FILE:megaloom-tests> --gtest_filter=Slurm.*)
set_tests_properties(Slurm PROPERTIES SKIP_RETURN_CODE 77)

find_package(Python3 3.10 COMPONENTS Interpreter)
if(Python3_FOUND)
  add_test(NAME BenchmarkTable COMMAND Python3::Interpreter ${CMAKE_CURRENT_SOURCE_DIR}/scripts/benchmark_table_test.py
                                       $<TARGET_FILE:megaloom>)
endif()

# scripts/fuzz links this with libFuzzer. Every build compiles it, to keep it working.
add_library(fuzz_readers OBJECT fuzz/readers.cpp)
target_compile_definitions(fuzz_readers PRIVATE MEGALOOM_SOURCE="${PROJECT_SOURCE_DIR}")
target_link_libraries(fuzz_readers PUBLIC workloads codegen timeline bundle nlohmann_json::nlohmann_json)
if(CMAKE_CXX_FLAGS MATCHES fuzzer)
  add_executable(megaloom-fuzz)
  target_link_libraries(megaloom-fuzz PRIVATE fuzz_readers -fsanitize=fuzzer)
endif()

set(benchmarks trace database)
if(MEGALOOM_GUI)
  find_package(Qt6 REQUIRED COMPONENTS Widgets Svg Test)
  file(GLOB sources CONFIGURE_DEPENDS gui/*.cpp)
  add_executable(megaloom-gui-tests ${sources})
  target_link_libraries(megaloom-gui-tests PRIVATE test_support gui Qt6::Svg Qt6::Test)
  add_dependencies(megaloom-gui-tests megaloom-gui)
  gtest_discover_tests(megaloom-gui-tests DISCOVERY_MODE PRE_TEST NO_PRETTY_VALUES)
  list(APPEND benchmarks gui)
endif()

foreach(subject ${benchmarks})
  add_executable(megaloom-${subject}-benchmark benchmarks/${subject}_benchmark.cpp)
  target_link_libraries(megaloom-${subject}-benchmark PRIVATE tuner)
  add_test(NAME Benchmark.${subject} COMMAND megaloom-${subject}-benchmark)
  # Its limits are for an optimized build with the machine to itself.
  set_tests_properties(Benchmark.${subject} PROPERTIES RUN_SERIAL ON DISABLED ${MEGALOOM_SANITIZE})
endforeach()
if(MEGALOOM_GUI)
  target_link_libraries(megaloom-gui-benchmark PRIVATE gui)
  add_dependencies(megaloom-gui-benchmark megaloom-trace-benchmark megaloom)
endif()
