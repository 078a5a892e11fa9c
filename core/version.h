#pragma once

namespace megaloom {

const char* version();

}  // namespace megaloom
