# Run as a script by megaloom_embed.
set(entries "")
foreach(path ${FILES})
  file(READ ${path} contents)
  string(APPEND entries "{\"${path}\", R\"embedded(${contents})embedded\"},\n")
endforeach()
set(hashes "")
foreach(path ${FILES} ${FINGERPRINTED})
  file(SHA256 ${path} hash)
  string(APPEND hashes ${hash})
endforeach()
string(SHA256 fingerprint ${hashes})
string(SUBSTRING ${fingerprint} 0 16 fingerprint)

file(WRITE ${OUTPUT} "#include \"codegen/embedded.h\"
const char* megaloom::generator_fingerprint() { return \"${fingerprint}\"; }
std::span<const megaloom::EmbeddedFile> megaloom::embedded_files() {
static constexpr EmbeddedFile kFiles[] = {
${entries}};
return kFiles;
}
")
