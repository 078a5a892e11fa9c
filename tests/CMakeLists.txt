find_package(GTest REQUIRED)
find_package(rapidcheck REQUIRED)
include(GoogleTest)

# A driver that reports an older card, for the test that such a card is refused.
add_library(ampere_driver SHARED mocks/ampere_driver.cpp)
target_link_libraries(ampere_driver PRIVATE cuda_headers)
set_target_properties(ampere_driver PROPERTIES OUTPUT_NAME cuda SOVERSION 1
                                               LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin/ampere)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
list(FILTER sources EXCLUDE REGEX "/tests/(mocks|benchmarks)/")
add_executable(megaloom-tests ${sources})
target_include_directories(megaloom-tests PRIVATE ${PROJECT_SOURCE_DIR})
target_compile_definitions(megaloom-tests PRIVATE MEGALOOM_FIXTURES="${CMAKE_CURRENT_SOURCE_DIR}/fixtures")
target_compile_options(megaloom-tests PRIVATE -O0)
set_property(SOURCE device/library_test.cpp PROPERTY COMPILE_OPTIONS -fno-strict-aliasing)
target_link_libraries(megaloom-tests PRIVATE tuner GTest::gmock rapidcheck nlohmann_json::nlohmann_json)
add_dependencies(megaloom-tests megaloom ampere_driver)
gtest_discover_tests(megaloom-tests DISCOVERY_MODE PRE_TEST NO_PRETTY_VALUES TEST_FILTER -Slurm.*)
add_test(NAME Slurm COMMAND ${PROJECT_SOURCE_DIR}/scripts/with-slurm $<TARGET_FILE:megaloom-tests> --gtest_filter=Slurm.*)
set_tests_properties(Slurm PROPERTIES SKIP_RETURN_CODE 77)

foreach(subject trace database)
  add_executable(megaloom-${subject}-benchmark benchmarks/${subject}_benchmark.cpp)
  target_link_libraries(megaloom-${subject}-benchmark PRIVATE tuner)
  add_test(NAME Benchmark.${subject} COMMAND megaloom-${subject}-benchmark)
  # Its limits are for an optimized build with the machine to itself.
  set_tests_properties(Benchmark.${subject} PROPERTIES RUN_SERIAL ON DISABLED ${MEGALOOM_SANITIZE})
endforeach()
