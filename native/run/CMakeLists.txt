# It sees only the public header.
add_executable(woodstar-run answering.c arguments.c main.c terminal.c)
target_link_libraries(woodstar-run PRIVATE woodstar_static ws_small)
target_compile_options(woodstar-run PRIVATE -Wall -Wextra -Wshadow $<$<BOOL:${WS_WERROR}>:-Werror>)
if(MINGW)
  target_link_options(woodstar-run PRIVATE -municode)
endif()
install(TARGETS woodstar-run DESTINATION ${WS_INSTALL_ROOT}/bin)
if(SKBUILD)
  install(TARGETS woodstar-run DESTINATION ${SKBUILD_SCRIPTS_DIR}) # on the PATH too
endif()
