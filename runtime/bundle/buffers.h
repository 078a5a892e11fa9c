#pragma once

#include "runtime/bundle/description.h"
#include "runtime/bundle/guest_device.h"
#include "runtime/kernel/kv_cache.h"

namespace megaloom::bundle {

/// Where the caller keeps a rank's inputs and outputs.
runtime::Bindings rows_in(const Description& description, const bundle_buffers& buffers);
runtime::CacheView cache_in(const Description& description, const bundle_info& info, const bundle_buffers& buffers);

/// Refuses null, misaligned and too small buffers, and ranks that do not go together. Needs no GPU.
void check_buffers(const Description& description, const bundle_info& info, std::span<const bundle_buffers> ranks);
/// Refuses memory that a kernel could not reach.
void check_reach(const Description& description, const bundle_info& info, std::span<const bundle_buffers> ranks,
                 GuestDevices& devices);

}  // namespace megaloom::bundle
