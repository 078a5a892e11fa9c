# Run as a script by megaloom_embed.
set(entries "")
foreach(path ${FILES})
  file(READ ${path} contents)
  string(APPEND entries "{\"${path}\", R\"embedded(${contents})embedded\"},\n")
endforeach()
file(WRITE ${OUTPUT} "#include \"codegen/embedded.h\"
std::span<const megaloom::EmbeddedFile> megaloom::embedded_files() {
static constexpr EmbeddedFile kFiles[] = {
${entries}};
return kFiles;
}
")
