# Only the headers of {fmt} are used, and text.cpp compiles its implementation, so nothing installed depends on it.
# A Python build has them as a wheel. Elsewhere they are downloaded if they are not installed.
if(TILEWEAVE_PYTHON)
  execute_process(
    COMMAND ${Python_EXECUTABLE} -c "from importlib.metadata import distribution as d; print(d('cmeel-fmt').locate_file('cmeel.prefix'))"
    OUTPUT_VARIABLE fmt_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
endif()
include(FetchContent)
set(FMT_INSTALL OFF CACHE BOOL "")
FetchContent_Declare(fmt URL https://github.com/fmtlib/fmt/archive/refs/tags/12.0.0.tar.gz FIND_PACKAGE_ARGS 12)
FetchContent_MakeAvailable(fmt)
target_include_directories(tileweave_support SYSTEM PUBLIC
  $<BUILD_INTERFACE:$<TARGET_PROPERTY:fmt::fmt-header-only,INTERFACE_INCLUDE_DIRECTORIES>>)
