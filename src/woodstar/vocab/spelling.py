"""Between strings and the bytes that C works on."""

import codecs

from woodstar.errors import WoodstarError

_VISIBLE = [*range(0x21, 0x7F), *range(0xA1, 0xAD), *range(0xAE, 0x100)]
_STAND_INS = {byte: 0x100 + index for index, byte in enumerate(sorted(set(range(256)) - set(_VISIBLE)))}

BYTE_LETTERS = "".join(chr(_STAND_INS.get(byte, byte)) for byte in range(256))
"""Byte-level vocabularies spell each byte with one visible letter: a space is 'Ġ'."""

_LETTER_BYTES = {ord(letter): byte for byte, letter in enumerate(BYTE_LETTERS)}


def utf8(text: str, what: str) -> bytes:
    if not isinstance(text, str):
        raise WoodstarError(f"{what} must be a str, not {type(text).__name__}.")
    try:
        return text.encode()
    except UnicodeEncodeError as error:
        raise WoodstarError(
            f"{what} has a lone surrogate, U+{ord(text[error.start]):04X}, at character {error.start}. That is half "
            "of a character, or a byte that was not UTF-8: decode the text with its real encoding."
        ) from None


def token_key(token: str, byte_level: bool) -> tuple[bytes, bool]:
    """The bytes that a token is filed under, and whether they are just its spelling in UTF-8."""
    if byte_level:
        try:
            return codecs.charmap_encode(token, "strict", _LETTER_BYTES)[0], False
        except UnicodeEncodeError:
            pass  # An added token need not keep to the 256 letters.
    return utf8(token, "A token"), True


def token_spelling(key: bytes, verbatim: bool) -> str:
    return key.decode(errors="replace") if verbatim else "".join(BYTE_LETTERS[byte] for byte in key)
