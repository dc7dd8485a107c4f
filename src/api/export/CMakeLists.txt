# The libraries that `export_library` copies and adds a kernel to: one for the GPU, and one that holds the simulator.
function(tileweave_export_template kind)
  set(target tileweave_export_${kind})
  add_library(${target} MODULE library.cpp ${kind}_platform.cpp)
  target_compile_options(${target} PRIVATE ${TILEWEAVE_WARNINGS})
  target_link_libraries(${target} PRIVATE tileweave_ffi ${ARGN})
  # Tensors that a library allocates call back into it when they die, so it is never unloaded. Without a build id, the
  # placeholder section has a program header to itself.
  target_link_options(${target} PRIVATE LINKER:-z,nodelete LINKER:--build-id=none LINKER:--exclude-libs,ALL
                      LINKER:--no-undefined LINKER:--strip-all)
  set_target_properties(${target} PROPERTIES PREFIX "" OUTPUT_NAME ${kind} SUFFIX .template)
  add_dependencies(_core ${target})
  if(SKBUILD)
    install(TARGETS ${target} LIBRARY DESTINATION tileweave/_templates)
  else()
    set_target_properties(${target} PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${TILEWEAVE_PACKAGE_FOLDER}/_templates)
  endif()
endfunction()

tileweave_export_template(cuda)
tileweave_export_template(sim tileweave_sim)
