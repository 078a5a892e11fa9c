#include "core/version.h"

namespace megaloom {

const char* version() { return MEGALOOM_VERSION; }

}  // namespace megaloom
