find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module)
execute_process(COMMAND "${Python_EXECUTABLE}" -m nanobind --cmake_dir OUTPUT_VARIABLE nanobind_ROOT
                OUTPUT_STRIP_TRAILING_WHITESPACE)
find_package(nanobind CONFIG REQUIRED)

nanobind_add_module(_native NB_SUPPRESS_WARNINGS
                    arrays.cpp context.cpp encoding.cpp lz4.cpp module.cpp pool.cpp program.cpp sampler.cpp
                    sequence.cpp training.cpp vocab.cpp vocab_encoding.cpp)
target_link_libraries(_native PRIVATE ws_quantize ws_runtime ws_vocab ws_vocab_training)
# The public C calls stay private here, so that a program which embeds Python may link its own copy of them.
target_link_options(_native PRIVATE LINKER:--exclude-libs,ALL)
install(TARGETS _native LIBRARY DESTINATION woodstar/runtime)
# The C headers index their tables by name.
target_compile_options(_native PRIVATE $<$<CXX_COMPILER_ID:Clang>:-Wno-c99-designator>)
