# The public libraries. They take in the private ones' objects, so that each links on its own.
include(CMakePackageConfigHelpers)

add_library(ws_vocab_api OBJECT vocab.c)
target_link_libraries(ws_vocab_api PRIVATE ws_options)
set(vocab_objects $<TARGET_OBJECTS:ws_vocab_api> $<TARGET_OBJECTS:ws_vocab> $<TARGET_OBJECTS:ws_errors>)
if(NOT WS_BARE_METAL)
  target_sources(ws_vocab_api PRIVATE vocab_file.c vocab_slot.c)
  list(APPEND vocab_objects $<TARGET_OBJECTS:ws_system>)
endif()

# A wheel has the same tree as any other installation, inside the package.
if(WS_PYTHON)
  set(root woodstar/sdk)
  set(libraries lib)
else()
  include(GNUInstallDirs)
  set(root .)
  set(libraries ${CMAKE_INSTALL_LIBDIR})
endif()
set(WS_INSTALL_ROOT ${root} PARENT_SCOPE)
set(headers ../include/woodstar.h ../include/woodstar.hpp)

function(add_public_library name kind)
  add_library(${name} ${kind} ${ARGN})
  set_target_properties(${name} PROPERTIES LINKER_LANGUAGE C)
  target_include_directories(${name} INTERFACE ../include)
  target_link_libraries(${name} PRIVATE ${WS_SYSTEM_LIBRARIES})
  if(NOT WIN32)
    target_link_options(${name} PRIVATE LINKER:-z,nodelete) # threads and a signal handler outlive dlclose
  endif()
endfunction()

add_public_library(woodstar_vocab "" ${vocab_objects})
if(NOT WS_PYTHON)
  install(TARGETS woodstar_vocab COMPONENT vocab)
  install(FILES ${headers} TYPE INCLUDE COMPONENT vocab)
endif()
if(WS_BARE_METAL)
  return()
endif()

add_library(ws_api OBJECT bundle.c context.c language.c model.c prompt_tokens.c prompts.c ranking.c)
target_link_libraries(ws_api PRIVATE ws_options ws_small)
get_property(level_objects GLOBAL PROPERTY WS_LEVEL_OBJECTS)
foreach(kind static shared)
  string(TOUPPER ${kind} upper)
  add_public_library(woodstar_${kind} ${upper} $<TARGET_OBJECTS:ws_api> $<TARGET_OBJECTS:ws_runtime> ${level_objects}
                     ${vocab_objects})
  set_target_properties(woodstar_${kind} PROPERTIES OUTPUT_NAME woodstar)
  target_link_libraries(woodstar_${kind} PRIVATE m)
  add_library(woodstar::${kind} ALIAS woodstar_${kind})
endforeach()

install(TARGETS woodstar_static woodstar_shared ARCHIVE DESTINATION ${root}/${libraries}
        LIBRARY DESTINATION ${root}/${libraries} RUNTIME DESTINATION ${root}/bin)
install(FILES ${headers} DESTINATION ${root}/include)

# Both descriptions find the tree from their own place, so it can be moved.
file(RELATIVE_PATH to_root /prefix/${libraries}/pkgconfig /prefix)
string(REGEX REPLACE "/$" "" to_root ${to_root})
configure_file(woodstar.pc.in woodstar.pc @ONLY)
configure_file(woodstar-config.cmake.in woodstar-config.cmake @ONLY)
write_basic_package_version_file(woodstar-config-version.cmake COMPATIBILITY AnyNewerVersion)
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/woodstar.pc DESTINATION ${root}/${libraries}/pkgconfig)
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/woodstar-config.cmake ${CMAKE_CURRENT_BINARY_DIR}/woodstar-config-version.cmake
        DESTINATION ${root}/${libraries}/cmake/woodstar)
