# The CUDA device is tested against a stand-in for the driver, which is compiled with the vendor's header.
if(TILEWEAVE_TESTS)
  find_path(CUDA_HEADER_FOLDER cuda.h HINTS ${Python_SITELIB}/nvidia/cu13 ${Python_SITELIB}/nvidia/cuda_runtime
            ENV CUDA_HOME /usr/local/cuda PATH_SUFFIXES include)
endif()
if(TILEWEAVE_TESTS AND CUDA_HEADER_FOLDER)
  set(folder ${PROJECT_SOURCE_DIR}/tests/cpp/cuda_device)
  add_library(fake_driver SHARED ${folder}/fake_driver.cpp)
  target_include_directories(fake_driver SYSTEM PUBLIC ${CUDA_HEADER_FOLDER})
  set_target_properties(fake_driver PROPERTIES OUTPUT_NAME cuda SOVERSION 1 CXX_VISIBILITY_PRESET default
                        LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/fake_driver)
  add_executable(cuda_device_tests ${folder}/cuda_device_test.cpp)
  target_compile_options(cuda_device_tests PRIVATE ${TILEWEAVE_WARNINGS} -O0)
  target_link_libraries(cuda_device_tests PRIVATE tileweave_dist fake_driver GTest::gtest_main)
  # An RPATH, unlike a RUNPATH, beats a real driver on LD_LIBRARY_PATH.
  target_link_options(cuda_device_tests PRIVATE LINKER:--disable-new-dtags)
  add_test(NAME cuda_device COMMAND cuda_device_tests)
endif()
