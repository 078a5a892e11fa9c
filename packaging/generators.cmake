# CPack reads this for each generator. An archive unpacks into a folder of its own, and a .deb into /.
string(COMPARE EQUAL "${CPACK_GENERATOR}" TGZ CPACK_COMPONENT_INCLUDE_TOPLEVEL_DIRECTORY)
