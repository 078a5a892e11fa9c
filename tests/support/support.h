#pragma once

#include <gtest/gtest.h>

#include <filesystem>
#include <functional>
#include <map>
#include <string>

#include "core/support/error.h"
#include "core/support/process.h"
#include "workloads/workload.h"

namespace megaloom::test {

std::filesystem::path binary_folder();
std::filesystem::path fixture(const std::string& name);

/// Keys with their JSON text. An empty text removes the key.
using Settings = std::map<std::string, std::string>;

/// The config.json of a small two-layer Llama, with some changes.
std::string tiny_config(const Settings& changes = {});
Workload tiny_model(const Settings& changes = {});
/// The changes that give it 8 experts, of which a token takes 2.
Settings with_experts(Settings changes = {});

testing::AssertionResult contains(const std::string& text, const std::string& part);

/// Whether `action` throws this kind of error, with a message that holds `part`.
testing::AssertionResult fails(Failure kind, const std::string& part, const std::function<void()>& action);
inline testing::AssertionResult refuses(const std::string& part, const std::function<void()>& action) {
  return fails(Failure::kInput, part, action);
}

/// Runs the built program. Leading arguments of the form NAME=VALUE go to its environment.
Finished run_megaloom(std::vector<std::string> arguments);

}  // namespace megaloom::test
