#pragma once

#include <string>

#include "plan/launch_plan.h"
#include "runtime/argument.h"

namespace tileweave::ffi {

/// What a framework must know to call a kernel or to make an operator of it, as JSON:
///
///     {"version": 1, "name": "shift", "simulated": false, "symbols": ["n"], "results": [1], "parameters": [
///       {"name": "src", "kind": "tensor", "role": "input", "dtype": "float32", "storage": "float32", "packing": 1,
///        "shape": [[["symbol", 0], ["constant", 1], ["add", 0]]], "strides": [...], "symbol": -1,
///        "read": true, "written": false, "heaps": 0, "needed_if": [["constant", 1]], "host_mapped": false}, ...]}
///
/// Sizes and `needed_if` are `IntExpr`s, step by step. Fields may be added without a new version.
std::string signature_json(const plan::LaunchPlan& plan, runtime::Place::Kind memory);

}  // namespace tileweave::ffi
