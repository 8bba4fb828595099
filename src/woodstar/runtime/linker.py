"""Lays the code and constants of ELF objects end to end, as machine code that runs at the start of any page.

That spares the process which runs the code from loading LLVM. An object may refer to nothing outside itself.
"""

import struct
from typing import NamedTuple

_SYMBOLS, _RELOCATIONS = 2, 4  # types of section
_WRITABLE, _LOADED = 1, 2  # their flags
_X86_RELATIVE = (2, 4)  # R_X86_64_PC32, R_X86_64_PLT32
_ARM_PAGE = 275  # R_AARCH64_ADR_PREL_PG_HI21
# R_AARCH64_ADD_ABS_LO12_NC and the LDST*_ABS_LO12_NC: the log of the unit in which each gives a place within its page.
_ARM_IN_PAGE = {277: 0, 278: 0, 284: 1, 285: 2, 286: 3, 299: 4}


class _Section(NamedTuple):
    name: int
    type: int
    flags: int
    address: int
    offset: int
    size: int
    link: int
    info: int
    alignment: int
    entry_size: int

    def of(self, file: bytes) -> bytes:
        return file[self.offset : self.offset + self.size]


def link(image: bytearray, file: bytes) -> int:
    """Appends the object, and returns the offset of its one global function. What it can't link is a ValueError."""
    (first,), (size, count) = struct.unpack_from("<Q", file, 0x28), struct.unpack_from("<HH", file, 0x3A)
    sections = [_Section(*struct.unpack_from("<IIQQQQIIQQ", file, first + index * size)) for index in range(count)]
    starts = {}
    for index, section in enumerate(sections):
        if section.flags & (_LOADED | _WRITABLE) == _LOADED:
            image += bytes(-len(image) % max(section.alignment, 64))
            starts[index] = len(image)
            image += section.of(file)
    (table,) = (section for section in sections if section.type == _SYMBOLS)
    symbols = [(info, home, value) for _, info, _, home, value, _ in struct.iter_unpack("<IBBHQQ", table.of(file))]

    def address(number: int) -> int:
        _, home, value = symbols[number]
        if home not in starts:
            raise ValueError("it refers to a symbol outside itself")
        return starts[home] + int(value)

    for section in sections:
        if section.type == _RELOCATIONS and section.info in starts:
            for offset, kind, symbol, addend in struct.iter_unpack("<QIIq", section.of(file)):
                _relocate(image, starts[section.info] + offset, kind, address(symbol) + addend)
    (entry,) = (number for number, (info, *_) in enumerate(symbols) if info == 0x12)  # global, and a function
    return address(entry)


def _relocate(image: bytearray, place: int, kind: int, target: int) -> None:
    (word,) = struct.unpack_from("<I", image, place)
    if kind in _X86_RELATIVE:
        word = (target - place) % 2**32
    elif kind == _ARM_PAGE:
        pages = ((target >> 12) - (place >> 12)) % 2**21
        word |= (pages & 3) << 29 | (pages >> 2) << 5
    elif kind in _ARM_IN_PAGE:
        word |= (target % 4096 >> _ARM_IN_PAGE[kind]) << 10
    else:
        raise ValueError(f"it has a relocation of the type {kind}")
    struct.pack_into("<I", image, place, word)
