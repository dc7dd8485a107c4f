# The CMake package: the public headers, three public targets, and the layers that those link.

include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

target_include_directories(tileweave_api_runtime PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>
                           $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
target_compile_features(tileweave_api_runtime INTERFACE cxx_std_20)

function(tileweave_export layer name)
  set_target_properties(${layer} PROPERTIES EXPORT_NAME ${name})
  install(TARGETS ${layer} EXPORT tileweave ARCHIVE DESTINATION ${CMAKE_INSTALL_LIBDIR}/tileweave)
  get_target_property(links ${layer} LINK_LIBRARIES)
  list(FILTER links INCLUDE REGEX "^tileweave_")
  foreach(link IN LISTS links)
    get_target_property(exported ${link} EXPORT_NAME)
    if(NOT exported)
      string(REPLACE tileweave_ detail_ private_name ${link})
      tileweave_export(${link} ${private_name})
    endif()
  endforeach()
endfunction()

function(tileweave_publish layer name)
  add_library(tileweave::${name} ALIAS tileweave_${layer})
  tileweave_export(tileweave_${layer} ${name})
endfunction()

tileweave_publish(api_runtime runtime)
tileweave_publish(api_simulator simulator)
tileweave_publish(api_compiler tileweave)

set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/tileweave)
write_basic_package_version_file(tileweave-config-version.cmake COMPATIBILITY SameMajorVersion)
install(DIRECTORY include/tileweave TYPE INCLUDE)
install(EXPORT tileweave NAMESPACE tileweave:: FILE tileweave-targets.cmake DESTINATION ${package_folder})
install(FILES cmake/tileweave-config.cmake ${PROJECT_BINARY_DIR}/tileweave-config-version.cmake
        DESTINATION ${package_folder})

# The tests build the examples against the installed package. This target only tells clang-tidy and editors their flags.
if(TILEWEAVE_TESTS)
  file(GLOB examples CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/examples/cpp/*.cpp)
  add_library(example_sources OBJECT EXCLUDE_FROM_ALL ${examples})
  target_link_libraries(example_sources PRIVATE tileweave::tileweave)
endif()
