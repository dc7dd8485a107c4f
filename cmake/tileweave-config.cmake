# Defines tileweave::tileweave, tileweave::runtime and tileweave::simulator. The tileweave::detail_ targets are private.

include(CMakeFindDependencyMacro)
find_dependency(Threads)
include(${CMAKE_CURRENT_LIST_DIR}/tileweave-targets.cmake)
