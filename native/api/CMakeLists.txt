# The public library. It takes in the private ones' objects, so that it links on its own.
add_library(woodstar_vocab vocab.c $<TARGET_OBJECTS:ws_vocab> $<TARGET_OBJECTS:ws_errors>)
target_link_libraries(woodstar_vocab PRIVATE $<BUILD_INTERFACE:ws_options>)
target_include_directories(woodstar_vocab INTERFACE ../include)
if(NOT WS_BARE_METAL)
  target_sources(woodstar_vocab PRIVATE vocab_file.c vocab_slot.c ../runtime/os_linux.c)
  target_link_libraries(woodstar_vocab PRIVATE Threads::Threads)
endif()
add_dependencies(woodstar_vocab ws_vocab)

if(NOT WS_PYTHON)
  install(TARGETS woodstar_vocab COMPONENT vocab)
  install(FILES ../include/woodstar.h ../include/woodstar.hpp TYPE INCLUDE COMPONENT vocab)
endif()
