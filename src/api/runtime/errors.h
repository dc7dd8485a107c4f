#pragma once

#include <tileweave/common.h>

#include "runtime/argument.h"
#include "support/error.h"

/// Turns the library's exceptions into the public ones, at the caller's line.
namespace tw::detail {

inline tileweave::Location location_of(Where at) { return {at.file_name(), static_cast<int>(at.line()), "", {}}; }

template <class Kind, class... Args>
Kind error(Where at, tileweave::FormatString<Args...> pattern, const Args&... args) {
  const tileweave::Location where = location_of(at);
  return Kind(tileweave::format("{}: {}", where, tileweave::format(pattern, args...)), where.file(), where.line());
}

/// Runs `work`. A failure that does not say whose fault it is becomes a `Usual`.
template <class Usual, class Work>
auto translating(Where at, const Work& work) {
  try {
    return work();
  } catch (const Error&) {
    throw;
  } catch (tileweave::CompileError& failure) {
    failure.locate_if_unknown(location_of(at));
    throw CompileError(failure.what(), failure.location().file(), failure.location().line());
  } catch (const tileweave::InternalError& failure) {
    throw error<Error>(at, "{}", failure.what());
  } catch (const tileweave::runtime::ArgumentError& failure) {
    throw error<ArgumentError>(at, "{}", failure.what());
  } catch (const std::exception& failure) {
    throw error<Usual>(at, "{}", failure.what());
  }
}

}  // namespace tw::detail
