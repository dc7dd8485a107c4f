# Instruments everything for the sanitizers that TILEWEAVE_SANITIZE lists. tools/sanitize.sh builds and runs this way.

if(TILEWEAVE_SANITIZE)
  add_compile_options(-fsanitize=${TILEWEAVE_SANITIZE} -fno-omit-frame-pointer -g1)
  add_compile_definitions(_GLIBCXX_ASSERTIONS)
  add_link_options(-fsanitize=${TILEWEAVE_SANITIZE})
  # Such an extension loads only beside the sanitizer's runtime, so it must not replace the one in the source tree.
  set(TILEWEAVE_PACKAGE_FOLDER ${PROJECT_BINARY_DIR}/package/tileweave)
else()
  set(TILEWEAVE_PACKAGE_FOLDER ${PROJECT_SOURCE_DIR}/python/tileweave)
endif()
