# A static library of every .cpp under FOLDER. Its include directory is a tree that holds a link to that folder alone,
# so including a component that is not listed in USES fails to compile.
function(megaloom_component name)
  cmake_parse_arguments(arg "" "FOLDER" "EXCEPT;USES;PRIVATE" ${ARGN})
  set(folder ${PROJECT_SOURCE_DIR}/${arg_FOLDER})
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${folder}/*.cpp)
  foreach(pattern ${arg_EXCEPT})
    file(GLOB_RECURSE left_out ${folder}/${pattern})
    list(REMOVE_ITEM sources ${left_out})
  endforeach()

  set(tree ${PROJECT_BINARY_DIR}/include/${name})
  cmake_path(GET arg_FOLDER PARENT_PATH parent)
  file(MAKE_DIRECTORY ${tree}/${parent})
  file(CREATE_LINK ${folder} ${tree}/${arg_FOLDER} SYMBOLIC)

  add_library(${name} STATIC ${sources})
  target_include_directories(${name} PUBLIC ${tree})
  target_link_libraries(${name} PUBLIC ${arg_USES} PRIVATE ${arg_PRIVATE})
endfunction()

# Defines FUNCTION of HEADER as the text of FILES, which lie in FOLDER or the project. With FINGERPRINTED, also a hash of those and of FILES.
function(megaloom_embed target)
  cmake_parse_arguments(arg "" "HEADER;FUNCTION;FOLDER" "FILES;FINGERPRINTED" ${ARGN})
  cmake_path(APPEND PROJECT_SOURCE_DIR "${arg_FOLDER}" OUTPUT_VARIABLE folder)
  list(TRANSFORM arg_FILES PREPEND ${folder}/ OUTPUT_VARIABLE inputs)
  set(output ${PROJECT_BINARY_DIR}/${arg_FUNCTION}.cpp)
  add_custom_command(
    OUTPUT ${output}
    COMMAND ${CMAKE_COMMAND} -DOUTPUT=${output} "-DFILES=${arg_FILES}" "-DFINGERPRINTED=${arg_FINGERPRINTED}"
            -DHEADER=${arg_HEADER} -DFUNCTION=${arg_FUNCTION} -P ${PROJECT_SOURCE_DIR}/cmake/Embed.cmake
    DEPENDS ${inputs} ${arg_FINGERPRINTED} cmake/Embed.cmake
    WORKING_DIRECTORY ${folder}
    VERBATIM)
  target_sources(${target} PRIVATE ${output})
  set_property(SOURCE ${output} PROPERTY SKIP_UNITY_BUILD_INCLUSION ON)
endfunction()
