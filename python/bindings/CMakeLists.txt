execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
  OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
find_package(nanobind CONFIG REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
nanobind_add_module(_core NB_STATIC NB_SUPPRESS_WARNINGS ${sources})
target_compile_options(_core PRIVATE ${TILEWEAVE_WARNINGS})
target_compile_definitions(_core PRIVATE TILEWEAVE_VERSION="${PROJECT_VERSION}")
target_link_libraries(_core PRIVATE tileweave_dist tileweave_eval tileweave_explain tileweave_ffi tileweave_frontend
                      tileweave_sim)
target_link_options(_core PRIVATE LINKER:--build-id)

# The stub is made by importing the extension, which a plain interpreter cannot do with a sanitized one.
if(NOT TILEWEAVE_SANITIZE)
  add_custom_command(TARGET _core POST_BUILD
    COMMAND ${Python_EXECUTABLE} -m nanobind.stubgen --quiet --include-private --module _core
            --import $<TARGET_FILE_DIR:_core> --output-file $<TARGET_FILE_DIR:_core>/_core.pyi)
endif()

if(SKBUILD)
  install(TARGETS _core LIBRARY DESTINATION tileweave)
  install(FILES $<TARGET_FILE_DIR:_core>/_core.pyi DESTINATION tileweave)
else()
  # A development build makes the source tree importable.
  set_target_properties(_core PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${TILEWEAVE_PACKAGE_FOLDER})
endif()
