"""What llama-quantize does, through the library that was compiled for this CPU. Prints the seconds that it took."""

import ctypes
import sys
import time

import llama_cpp as lib

source, out, recipe, threads = sys.argv[1:]
quiet = lib.llama_log_callback(lambda *_: None)
lib.llama_log_set(quiet, None)
lib.llama_backend_init()
settings = lib.llama_model_quantize_default_params()
settings.ftype = getattr(lib, "LLAMA_FTYPE_ALL_F32" if recipe == "f32" else f"LLAMA_FTYPE_MOSTLY_{recipe.upper()}")
settings.nthread, settings.allow_requantize = int(threads), True
began = time.perf_counter()
if lib.llama_model_quantize(source.encode(), out.encode(), ctypes.byref(settings)):
    raise SystemExit(f"llama.cpp cannot quantize {source}")
print(time.perf_counter() - began)
