"""A case is a tree of JSON values, from which a target writes its files, and some edits of the files' bytes.

Changes to the tree keep lengths, offsets and checksums right, and so reach the code behind those checks. Edits come
before a checksum is worked out, and reach the parsers themselves.
"""

import copy

_NUMBERS = [0, 1, -1, 2, 3, 7, 31, 32, 255, 256, 65535, 2**24, 2**31 - 1, 2**31, 2**32, 2**53, 2**63 - 1, -(2**63)]
_FLOATS = [0.0, 0.5, -1.5, 1e-45, 1e-320, 1e30, 1e308, float("inf"), float("nan")]
_OTHERS = [None, True, False, "", "a", "..", "/", "\0", "\udcff", "猫" * 300, "9" * 5000, 2**64, 10**400]
_CONTAINERS = [[], {}, [[]], [0], [1.5], [""], [None], [True], {"a": 1}, [{}]]
_EDGE_BYTES = [b"\0", b"\1", b"\x7f", b"\x80", b"\xff", b"\xff" * 4, bytes(8), b"\xff" * 8, b"\xff" * 9 + b"\1"]


def mutated(case, seeds, rng):
    """Changes `case` in place. Parts of the seeds' trees may be grafted onto it."""
    for _ in range(rng.choice([1, 1, 1, 1, 2, 3])):
        if rng.random() < 0.25:
            case["edits"] = [*case["edits"][-3:], _new_edit(rng)]
        else:
            case["tree"] = _changed(case["tree"], rng.choice(seeds), rng, depth=0)
    return case


def edited(files, edits):
    """Each edit picks one of the files' bytes, and a place in those."""
    files = list(files)
    for which, share, removed, added in edits:
        data = files[which % len(files)]
        at = int(share * len(data))
        files[which % len(files)] = data[:at] + bytes.fromhex(added) + data[at + removed :]
    return files


def _new_edit(rng):
    added = rng.choice([rng.choice(_EDGE_BYTES), rng.randbytes(1), bytes([rng.randrange(16)]), b""])
    removed = rng.choice([len(added) or 1] * 6 + [0, 1, 8, 2**30])
    return [rng.randrange(60), rng.random() ** rng.choice([1, 1, 4]), removed, added.hex()]


def _changed(node, donor, rng, depth):
    """`donor` is what lies at the same path of another tree, if anything."""
    if not isinstance(node, list | dict) or not node:
        return _replaced(node, donor, rng)
    keys = _keys(node)
    if rng.random() > min(0.06 * depth, 0.2):
        [key] = rng.choices(keys, [6 if isinstance(node[key], list | dict) else 1 for key in keys])
        alike = _keys(donor) if type(donor) is type(node) else []
        donor = donor[key if key in alike else rng.choice(alike)] if alike else None
        node[key] = _changed(node[key], donor, rng, depth + 1)
        return node
    key, choice = rng.choice(keys), rng.random()
    if choice < 0.3:
        del node[key]
    elif choice < 0.7 and isinstance(node, dict) and isinstance(donor, dict) and donor:
        name = rng.choice([name for name in donor if name not in node] or list(donor))
        node[name] = copy.deepcopy(donor[name])
    elif choice < 0.85 and isinstance(node, dict):
        node[_respelled(key, rng)] = rng.choice([node.pop, lambda key: copy.deepcopy(node[key])])(key)
    elif choice < 0.85:
        node.insert(rng.choice(keys), copy.deepcopy(node[key]))
    else:
        return _replaced(node, donor, rng)
    return node


def _keys(node):
    return list(node) if isinstance(node, dict) else list(range(len(node)))


def _replaced(node, donor, rng):
    choice = rng.random()
    if choice < 0.2 and donor is not None:
        return copy.deepcopy(donor)
    if choice < 0.7 and type(node) is int:
        return rng.choice([node + 1, node - 1, 2 * node, node // 2, rng.randrange(45), *rng.sample(_NUMBERS, 4)])
    if choice < 0.7 and type(node) is float:
        return rng.choice([-node, node * 1000, *_FLOATS])
    if choice < 0.7 and type(node) is bool:
        return not node
    if choice < 0.6 and type(node) is str:
        return _respelled(node, rng)
    if choice > 0.92:
        return [copy.deepcopy(node) for _ in range(rng.choice([1, 2, 3]))]
    return copy.deepcopy(rng.choice(rng.choice([_NUMBERS, _FLOATS, _OTHERS, _CONTAINERS])))


def _respelled(text, rng):
    digits = [at for at, character in enumerate(text) if character.isdigit()]
    at = rng.choice(digits) if digits and rng.random() < 0.5 else rng.randrange(len(text) + 1)
    return (
        text[:at] + rng.choice(["", "0", "1", "7", "9" * 12, "²", ".", "/", " ", "\udcff", "<", "{"]) + text[at + 1 :]
    )
