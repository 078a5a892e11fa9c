# What a wheel holds beside the Python sources. NVRTC, CUPTI and cuBLAS are in NVIDIA's wheels, next to the package.
set_target_properties(megaloom PROPERTIES INSTALL_RPATH "$ORIGIN/../../nvidia/cu13/lib")
set_target_properties(python_engine PROPERTIES INSTALL_RPATH "$ORIGIN/../nvidia/cu13/lib")
install(TARGETS megaloom DESTINATION megaloom/bin)
install(TARGETS python_engine DESTINATION megaloom)
