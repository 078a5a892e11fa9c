#pragma once

#include <string_view>

// Links a file into the program.
#define EMBED(name, file)                                                                \
  asm(".pushsection .rodata\n.balign 64\n" #name ":\n.incbin \"" file "\"\n" #name       \
      "_end:\n"                                                                          \
      ".globl " #name ", " #name "_end\n.hidden " #name ", " #name "_end\n.popsection"); \
  extern "C" const char name[], name##_end[]
#define BYTES(name) std::string_view(name, name##_end)
