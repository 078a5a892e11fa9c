find_package(GTest REQUIRED)
find_package(rapidcheck REQUIRED)
include(GoogleTest)

# A stand-in for the driver, which runs kernels on the emulator.
add_library(emulated_driver SHARED mocks/emulated_driver.cpp mocks/emulated_libraries.cpp)
target_link_libraries(emulated_driver PRIVATE codegen emulator)
target_link_options(emulated_driver PRIVATE LINKER:--exclude-libs,ALL)
set_target_properties(emulated_driver PROPERTIES OUTPUT_NAME cuda SOVERSION 1
                                                 LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin/emulated)
target_include_directories(emulated_driver PRIVATE ${PROJECT_SOURCE_DIR})

file(GLOB sources CONFIGURE_DEPENDS support/*.cpp)
list(FILTER sources EXCLUDE REGEX "/main.cpp$")
add_library(test_support STATIC ${sources})
target_include_directories(test_support PUBLIC ${PROJECT_SOURCE_DIR})
set_property(SOURCE support/support.cpp PROPERTY COMPILE_DEFINITIONS MEGALOOM_FIXTURES="${CMAKE_CURRENT_SOURCE_DIR}/fixtures")
set_property(SOURCE export/bundle_test.cpp PROPERTY COMPILE_DEFINITIONS MEGALOOM_CUDA_HEADERS="${NVRTC_INCLUDE_DIR}")
target_compile_options(test_support PUBLIC -O0)
target_link_libraries(test_support PUBLIC tuner export remote timeline GTest::gmock rapidcheck nlohmann_json::nlohmann_json)

file(GLOB_RECURSE sources RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} CONFIGURE_DEPENDS *.cpp)
list(FILTER sources EXCLUDE REGEX "^(mocks|benchmarks|support|gui|fuzz)/")
add_executable(megaloom-tests support/main.cpp ${sources})
set_property(SOURCE device/library_test.cpp PROPERTY COMPILE_OPTIONS -fno-strict-aliasing)
target_link_libraries(megaloom-tests PRIVATE test_support)
add_dependencies(megaloom-tests megaloom api runtime_api emulated_driver)
add_subdirectory(export)
gtest_discover_tests(megaloom-tests DISCOVERY_MODE PRE_TEST NO_PRETTY_VALUES TEST_FILTER -Slurm.*)
add_test(NAME Slurm COMMAND ${PROJECT_SOURCE_DIR}/scripts/with-slurm $<TARGET_FILE:megaloom-tests> --gtest_filter=Slurm.*)
set_tests_properties(Slurm PROPERTIES SKIP_RETURN_CODE 77)

function(add_python_test name script)
  add_test(NAME Python.${name} COMMAND ${PROJECT_SOURCE_DIR}/scripts/with-python ${CMAKE_CURRENT_SOURCE_DIR}/${script}
                                       $<TARGET_FILE:megaloom> ${ARGN})
  # The cost starts these long ones first, and one thread each leaves the other cores to the other tests.
  set_tests_properties(Python.${name} PROPERTIES SKIP_RETURN_CODE 77 COST 100
                       ENVIRONMENT "OMP_NUM_THREADS=1;MEGALOOM_CACHE=$<TARGET_FILE_DIR:megaloom>/test-cache")
endfunction()

foreach(group files traces executors checkpoints formats numerics)
  add_python_test(cases.${group} cases/run.py ${group})
endforeach()
add_python_test(cases.modules cases/run.py llama_layer bert_sentence_embeddings poolings attention_with_left_padding
                rope_by_halves rope_in_complex_numbers)
add_python_test(hf_parity oracle/hf_parity.py --device emulator --short)
add_python_test(bundle_parity oracle/bundle_parity.py --emulated --runtime $<TARGET_FILE:runtime_api>)
add_python_test(quantized_reference oracle/hf_parity.py --suite quantized --device reference)
add_python_test(quantized_emulator oracle/hf_parity.py --suite quantized --device emulator --short --new-tokens 4)
add_python_test(families oracle/hf_parity.py --suite families --device emulator --short --new-tokens 3)
add_python_test(quantized_bundle oracle/bundle_parity.py --emulated --runtime $<TARGET_FILE:runtime_api>
                --case fp8-cache-mixed --check steps)
add_python_test(torch_parity oracle/torch_parity.py)
add_python_test(benchmark_table scripts/benchmark_table_test.py)
add_python_test(torch_baselines scripts/torch_baselines_test.py)
add_python_test(quantization_error scripts/quantization_error_test.py)
add_test(NAME Python.package COMMAND ${PROJECT_SOURCE_DIR}/scripts/with-python -m pytest ${CMAKE_CURRENT_SOURCE_DIR}/python)
set_tests_properties(Python.package PROPERTIES SKIP_RETURN_CODE 77 COST 200 TIMEOUT 1200 ENVIRONMENT
                     "OMP_NUM_THREADS=1;MEGALOOM_CACHE=$<TARGET_FILE_DIR:megaloom>/test-cache;MEGALOOM_PROGRAM=$<TARGET_FILE:megaloom>")
# Python cannot load a library that was built with AddressSanitizer.
set_tests_properties(Python.bundle_parity Python.quantized_bundle Python.package PROPERTIES DISABLED ${MEGALOOM_SANITIZE})

# scripts/fuzz links this with libFuzzer. Every build compiles it, to keep it working.
add_library(fuzz_readers OBJECT fuzz/readers.cpp)
target_compile_definitions(fuzz_readers PRIVATE MEGALOOM_SOURCE="${PROJECT_SOURCE_DIR}")
target_link_libraries(fuzz_readers PUBLIC workloads codegen timeline nlohmann_json::nlohmann_json)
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

# They have limits of time, so scripts/benchmark runs them, and no test does.
foreach(subject ${benchmarks})
  add_executable(megaloom-${subject}-benchmark benchmarks/${subject}_benchmark.cpp)
  target_link_libraries(megaloom-${subject}-benchmark PRIVATE tuner)
endforeach()
if(MEGALOOM_GUI)
  target_link_libraries(megaloom-gui-benchmark PRIVATE gui)
  add_dependencies(megaloom-gui-benchmark megaloom-trace-benchmark megaloom)
endif()
