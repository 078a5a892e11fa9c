
#include "core/support/log.h"
#include "core/support/text.h"
#include "tuner/reports/reports.h"

namespace megaloom {
namespace {

using Outcome = CheckResult::Outcome;

std::string markdown_text(std::string_view text) {
  std::string escaped;
  for (const char letter : one_line(text)) {
    if (std::string_view("\\`*_[]<>|&!#~$@:").find(letter) != std::string_view::npos) escaped += '\\';
    escaped += letter;
  }
  return escaped;
}

/// The element that JUnit has for an outcome.
const char* element_of(Outcome outcome) {
  switch (outcome) {
    case Outcome::kPassed: return "system-out";
    case Outcome::kSkipped: return "skipped";
    case Outcome::kNoisy:
    case Outcome::kBroken: return "error";
    default: return "failure";
  }
}

}  // namespace

std::string checks_to_junit(const std::vector<CheckResult>& results) {
  std::map<std::string, int> counts;
  std::string cases;
  for (const CheckResult& result : results) {
    const char* element = element_of(result.outcome);
    ++counts[element];
    const std::string detail = markup_text(result.detail);
    const std::string message =
        result.outcome == Outcome::kPassed ? "" : fmt::format(R"( message="{}: {}")", to_text(result.outcome), detail);
    cases += fmt::format(R"(  <testcase classname="megaloom.check" name="{0}"><{1}{2}>{3}</{1}></testcase>)"
                         "\n",
                         markup_text(result.title()), element, message, detail);
  }
  return fmt::format(R"(<?xml version="1.0" encoding="UTF-8"?>
<testsuite name="megaloom check" tests="{}" failures="{}" errors="{}" skipped="{}">
{}</testsuite>
)",
                     results.size(), counts["failure"], counts["error"], counts["skipped"], cases);
}

std::string checks_to_markdown(const std::vector<CheckResult>& results, const Machine& machine) {
  std::string text = fmt::format("### Megaloom check, {} on {}\n\n| winner | outcome | detail |\n|---|---|---|\n",
                                 to_text(machine.source), markdown_text(machine.device));
  for (const CheckResult& result : results) {
    text += fmt::format("| {0} | {1}{2}{1} | {3} |\n", markdown_text(result.title()),
                        result.outcome > Outcome::kPassed ? "**" : "", to_text(result.outcome),
                        markdown_text(result.detail));
  }
  return text;
}

}  // namespace megaloom
