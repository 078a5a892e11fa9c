# C programs on the generic library. Each takes a folder that `export` wrote.
foreach(name traffic latency)
  add_executable(megaloom-${name} ${name}.c)
  target_link_libraries(megaloom-${name} PRIVATE runtime_api Threads::Threads m)
  add_dependencies(megaloom-tests megaloom-${name})
endforeach()
