# Run as a script by megaloom_embed.
set(entries "")
foreach(path ${FILES})
  file(READ ${path} contents)
  string(APPEND entries "{\"${path}\", R\"embedded(${contents})embedded\"},\n")
endforeach()
set(source "#include \"${HEADER}\"
std::span<const megaloom::EmbeddedFile> megaloom::${FUNCTION}() {
static constexpr EmbeddedFile kFiles[] = {
${entries}};
return kFiles;
}
")

if(FINGERPRINTED)
  set(hashes "")
  foreach(path ${FILES} ${FINGERPRINTED})
    file(SHA256 ${path} hash)
    string(APPEND hashes ${hash})
  endforeach()
  string(SHA256 fingerprint ${hashes})
  string(SUBSTRING ${fingerprint} 0 16 fingerprint)
  string(APPEND source "const char* megaloom::generator_fingerprint() { return \"${fingerprint}\"; }\n")
endif()
file(WRITE ${OUTPUT} "${source}")
