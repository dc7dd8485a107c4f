# Each folder of src/ is one static library, and tests/cpp/<folder>/ is its test program.

set(TILEWEAVE_WARNINGS -Wall -Wextra -Wshadow=local -Wno-missing-field-initializers)
if(NOT CMAKE_CXX_COMPILER_ID STREQUAL "GNU")
  list(REMOVE_ITEM TILEWEAVE_WARNINGS -Wshadow=local)
endif()
if(TILEWEAVE_WERROR)
  list(APPEND TILEWEAVE_WARNINGS -Werror)
endif()

# Invariants name their file, and an exported library must hold no path from the machine that built tileweave.
add_compile_options("-fmacro-prefix-map=${PROJECT_SOURCE_DIR}/src/=src/")

if(TILEWEAVE_TESTS)
  enable_testing()
  # Downloaded only if it is not installed.
  include(FetchContent)
  set(INSTALL_GTEST OFF CACHE BOOL "")
  FetchContent_Declare(googletest URL https://github.com/google/googletest/archive/refs/tags/v1.15.2.tar.gz
                       FIND_PACKAGE_ARGS NAMES GTest)
  FetchContent_MakeAvailable(googletest)
endif()

# A folder that needs more than its sources says so in its own layer.cmake.
function(tileweave_layer folder)
  string(REPLACE / _ name ${folder})
  cmake_parse_arguments(PARSE_ARGV 1 layer "" "" USES)
  list(TRANSFORM layer_USES REPLACE / _)
  list(TRANSFORM layer_USES PREPEND tileweave_)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/src/${folder}/*.cpp)
  add_library(tileweave_${name} STATIC ${sources})
  target_include_directories(tileweave_${name} PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/src>)
  target_compile_options(tileweave_${name} PRIVATE ${TILEWEAVE_WARNINGS})
  target_link_libraries(tileweave_${name} PUBLIC ${layer_USES} Threads::Threads ${CMAKE_DL_LIBS})

  file(GLOB_RECURSE tests CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/tests/cpp/${folder}/*.cpp)
  if(TILEWEAVE_TESTS AND tests)
    add_executable(${name}_tests ${tests})
    target_compile_options(${name}_tests PRIVATE ${TILEWEAVE_WARNINGS} -O0)
    target_link_libraries(${name}_tests PRIVATE tileweave_${name} GTest::gtest_main)
    add_test(NAME ${name} COMMAND ${name}_tests)
  endif()
  include(${PROJECT_SOURCE_DIR}/src/${folder}/layer.cmake OPTIONAL)
endfunction()
